"""docs/openapi.yaml against the running daemon.

Generated input reaches no other machine: every URL in it is rewritten to the test's own server, and the queue is
paused besides.
"""

import http.client
import json
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.configuration import set_hypothesis_home_dir
from schemathesis import GenerationMode
from schemathesis.core.failures import FailureGroup

from harness import DROP, HANG, Daemon, Reply, eventually
from harness.client import PROJECT, Response, connect
from harness.description import FILE, DescribedDaemon, Description, strict_document
from harness.pinned_cases import PinnedCases

set_hypothesis_home_dir(PROJECT / ".build/hypothesis")

DESCRIPTION = Description(strict_document())
SCHEMAS = DESCRIPTION.document["components"]["schemas"]
# The stream of events has no end, and is checked by itself. One method of sending stands for all.
OPERATIONS = [
    (method, path)
    for path, methods in DESCRIPTION.methods.items()
    for method in (["POST"] if path == "/v1/send/{target}" else sorted(methods))
    if path != "/v1/events"
]
REPEATABLE = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
CREDENTIALS = {
    "token": {"kind": "bearer", "secret": "t"},
    "jar": {"kind": "cookies", "secret": "127.0.0.1\tFALSE\t/\tFALSE\t4102444800\tkept\t1\n"},
    "key": {"kind": "header", "header": "X-Key", "secret": "k"},
}


def answer(request):
    if request.path in ("/hang", "/drop"):
        return HANG if request.path == "/hang" else DROP
    if request.path == "/huge":
        return Reply(200, headers={"Content-Length": str(1 << 50)}, close=True)
    status = re.fullmatch(r"/status/(\d+)", request.path)
    headers = {"Content-Type": "application/json", "Cache-Control": "max-age=600", "Set-Cookie": "session=1"}
    return Reply(int(status[1]) if status else 200, '{"id": 7}', headers)


@pytest.fixture
def daemon(folder, origin):
    """A running daemon, with the upstream `shop` and some credentials, whose every answer is checked."""
    origin.answer(answer)
    daemon = DescribedDaemon(folder / "daemon", DESCRIPTION)
    daemon.configure(f'[upstream.shop]\nurl = "{origin.url}"\n').start()
    try:
        for name, credential in CREDENTIALS.items():
            body = json.dumps({"origins": [origin.url], **credential})
            assert daemon.call("PUT", f"/v1/credentials/{name}", body).status == 200
        yield daemon
    finally:
        daemon.close()


@pytest.fixture
def jobs(daemon, origin):
    """The ids of jobs in every state, by what became of them. The cache has an entry too."""
    text = {"Content-Type": "text/plain"}
    ids = {"delivered": daemon.send("shop:/a?b=c", "x", headers=text, credential="jar", label="l", user_info="u")}
    ids["dropped"] = daemon.send("shop:/large", "x" * 5000)
    ids["rejected"] = daemon.send("shop:/status/400", b"\xff", headers=text | {"X": "\xff"}, lane="a", strict=True)
    ids["exhausted"] = daemon.send("shop:/status/404", max_attempts=1, retry_on="404,410", success_on=409, group="g")
    ids["uncertain"] = daemon.send(f"{origin.url}/drop", at_most_once=True, priority=-1)
    ids["dependency"] = daemon.send("shop:/", after=ids["rejected"])
    ids["expired"] = daemon.send("shop:/", lane="a", expire="1ms")
    ids["mismatch"] = daemon.send("shop:/file", method="GET", download=True, sha256="0" * 64)
    ids["too_large"] = daemon.send("shop:/huge", method="GET", download=True)
    ids["replaced"] = daemon.send("shop:/", replace="tag", delay="1h")
    ids["waiting"] = daemon.send("shop:/", replace="tag", at="2100-01-01T00:00:00Z")
    for name, verb in [("operator", "cancel"), ("held", "hold")]:
        ids[name] = daemon.send("shop:/", "x", headers=text, lane="b", delay="1h")
        daemon.call("POST", f"/v1/jobs/{ids[name]}/{verb}")
    ids["running"] = daemon.send("shop:/hang", group="slow")
    daemon.wait_for_counts(delivered=2, failed=7, cancelled=2, waiting=1, held=1, running=1)
    assert daemon.call("GET", "/v1/fetch/shop:/page").status == 200
    return ids


def test_the_file_is_valid_openapi():
    schemathesis.openapi.from_path(FILE).validate()


def test_jobs_in_every_state_are_as_described(daemon, jobs):
    shown = [daemon.get(f"/v1/jobs/{job_id}?reveal=true") for job_id in jobs.values()]
    assert {job["state"] for job in shown} == set(SCHEMAS["JobState"]["enum"])
    assert {job["reason"] for job in shown} == {*SCHEMAS["Reason"]["enum"], None} - {"damaged", "dropped"}
    assert len(daemon.jobs()) == len(jobs)
    lines = daemon.call("GET", "/v1/export?all=true").text.splitlines()
    assert len(lines) == len(jobs)
    for line in lines:
        DESCRIPTION.check_value("JobLine", json.loads(line))

    def statuses(method, suffix):
        return {daemon.call(method, f"/v1/jobs/{job_id}{suffix}").status for job_id in jobs.values()}

    assert statuses("GET", "/request") == {200, 410}
    assert statuses("GET", "/response") == {200, 404}
    daemon.call("POST", "/v1/pause")
    for verb in ["hold", "release", "retry", "cancel"]:
        assert statuses("POST", f"/{verb}") == {200, 409}
    assert statuses("DELETE", "") == {204, 409}


def test_trouble_is_as_described(daemon, origin, new_origin):
    with connect(daemon.socket) as connection, http.client.HTTPResponse(connection) as stream:
        connection.sendall(b"GET /v1/events HTTP/1.1\r\nHost: netqueue\r\n\r\n")
        stream.begin()
        DESCRIPTION.check("GET", "/v1/events", Response(stream.status, stream.headers, stream.readline()))
        down = new_origin()
        down.stop()
        daemon.send(down.url, lane="a", group="g")
        daemon.send("shop:/status/401", credential="token")
        daemon.wait(daemon.send("shop:/status/400", lane="b", strict=True))
        daemon.send("shop:/", lane="b")
        daemon.wait(daemon.send("shop:/file", method="GET", download=True))
        kinds = {"offline", "login_needed", "failed", "blocked_lane"}
        eventually(lambda: kinds <= {problem["kind"] for problem in daemon.status()["problems"]}, daemon.status)
        assert daemon.call("GET", f"/v1/fetch/{down.url}/").status == 504
        assert daemon.call("GET", f"/v1/fetch/{origin.url}/", headers={"Netqueue-Public-Only": "true"}).status == 502
        assert {daemon.submit("shop:/", method=m).status for m in DESCRIPTION.methods["/v1/send/{target}"]} == {202}
        assert [daemon.submit("shop:/", body, key="k").status for body in "aab"] == [202, 200, 409]
        origin.stop()
        assert {check["ok"] for check in daemon.get("/v1/doctor")["checks"]} == {True, False}
        daemon.configure(storage={"max_size": "1MiB"}).reload()
        assert daemon.submit(down.url, "x" * (2 << 20)).status == 507
        daemon.call("POST", "/v1/pause")
        daemon.stop()
        events = [json.loads(line[5:]) for line in stream if line.startswith(b"data:")]
    assert {name for event in events for name in event} == set(SCHEMAS["Event"]["properties"])
    for event in events:
        DESCRIPTION.check_value("Event", event)


def test_a_shared_queues_status_is_as_described(database, new_daemon):
    status = database.join(new_daemon()).start().status()
    assert status["daemons"]
    DESCRIPTION.check_value("Status", status)


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_generated_requests_get_described_answers(daemon, origin, jobs, method, path):
    daemon.call("POST", "/v1/pause")
    operation = DESCRIPTION.schema[path][method]
    cases = PinnedCases(origin, list(jobs.values()), list(CREDENTIALS))
    statuses = set()

    def send(case):
        statuses.add(daemon.call(*cases.request(case)).status)

    for example in operation.get_strategies_from_examples():
        settings(REPEATABLE, max_examples=1)(given(example)(send))()
    has_input = operation.body or list(operation.iter_parameters())
    for mode in GenerationMode if has_input else [GenerationMode.POSITIVE]:
        REPEATABLE(given(operation.as_strategy(mode))(send))()
    assert min(statuses) < 300


def test_the_daemon_has_the_described_routes_and_no_others(daemon, jobs):
    """Tries each word in the routing code at each place in the described paths, with a method that no route takes."""
    sources = [file.read_text() for file in (PROJECT / "Sources/NetQueueDaemon").rglob("*.swift")]
    routing = "".join(text for text in sources if re.search(r"struct \w*Route", text))
    words = {word for literal in re.findall(r'"([a-z0-9/_.-]+)"', routing) for word in literal.split("/") if word}
    examples = {"id": jobs["delivered"], "name": "jar", "target": "shop:/x"}
    described = {path.format(**examples): path for path in DESCRIPTION.methods}
    places = {target[:end] for target in described for end in range(len(target) + 1) if (target + "/")[end] == "/"}
    places = {place for place in places if "shop:" not in place}
    tried = {f"{place}/{word}{rest}" for place in places for word in words for rest in ["", "/shop:/x"]}
    assert {target for target in described if jobs["delivered"] not in target and "jar" not in target} <= tried

    daemon.call("POST", "/v1/pause")
    for target in sorted(tried | set(described)):
        response = Daemon.call(daemon, "PROPFIND", target)
        path = DESCRIPTION.path_of(target)
        if target.startswith("/v1/send/"):
            assert response.status in (202, 400), target
        elif target in described or response.status != 404:
            assert path, f"{target} is a route that is not described"
            assert response.status == 405, target
            assert set(response.headers.get("Allow", "").split(", ")) == DESCRIPTION.methods[path], target


def test_every_job_option_and_filter_is_described():
    def names(path):
        components = DESCRIPTION.document["components"]["parameters"]
        parameters = DESCRIPTION.document["paths"][path]["parameters"]
        return {components.get(one.get("$ref", "").split("/")[-1], one)["name"] for one in parameters}

    model = PROJECT / "Sources/NetQueueJobs/Model"
    cases = re.findall(r"^    case (.*)", (model / "JobOptions.swift").read_text().partition("\n}\n")[0], re.MULTILINE)
    options = {case.split('"')[-2] if '"' in case else case for line in cases for case in line.split(", ")}
    headers = {"Idempotency-Key" if option == "key" else f"Netqueue-{option.title()}" for option in options}
    assert names("/v1/send/{target}") == {"target", *headers}
    assert {option.replace("-", "_") for option in options} <= set(SCHEMAS["JobLine"]["properties"])
    (filters,) = re.findall(r"let names = (\[.*?\])", (model / "JobFilter.swift").read_text(), re.DOTALL)
    assert names("/v1/jobs") == set(re.findall(r'"(\w+)"', filters))


@pytest.mark.parametrize("mistake", ["type", "missing field", "extra field", "status"])
def test_a_wrong_description_is_noticed(daemon, mistake):
    document = strict_document()
    receipt = document["components"]["schemas"]["Receipt"]
    match mistake:
        case "type":
            receipt["properties"]["id"] = {"type": "integer"}
        case "missing field":
            del receipt["properties"]["state"]
            receipt["required"].remove("state")
        case "extra field":
            receipt["properties"]["colour"] = {"type": "string"}
            receipt["required"].append("colour")
        case "status":
            del document["paths"]["/v1/send/{target}"]["post"]["responses"]["202"]
    daemon.description = Description(document)
    with pytest.raises(FailureGroup):
        daemon.send("shop:/")
