"""Jobs that need several earlier ones, and take values from their responses."""

import json

import pytest

from harness import Reply


@pytest.mark.parametrize("store", ["sqlite", "file", "postgres"])
def test_a_job_fails_with_any_parent_and_is_revived_with_it(new_daemon, origin, request, store):
    daemon = new_daemon()
    if store == "postgres":
        request.getfixturevalue("database").join(daemon).start()
    else:
        daemon.configure(storage={"backend": store}).start()

    def send(path, *options):
        return daemon.run("send", "-X", "POST", *options, origin.url + path).stdout.strip()

    daemon.run("pause")
    held, refused = send("/held"), send("/refused")
    daemon.run("hold", held)
    for _ in range(70):
        daemon.call("POST", f"/v1/send/{origin.url}/child", headers={"Netqueue-Needs": f"{held},{refused}"})
    origin.script(400)
    daemon.run("resume")
    daemon.wait_for_counts(failed=71, held=1)
    daemon.kill()
    daemon.start().run("retry", refused)
    daemon.wait_for_counts(delivered=1, waiting=70)
    assert origin.targets == ["/refused"] * 2
    daemon.run("release", held)
    daemon.wait_for_counts(delivered=72)
    assert origin.targets[2:] == ["/held"] + ["/child"] * 70


def test_values_from_several_jobs_survive_an_export_and_typed_text_stays(daemon, new_daemon, origin):
    origin.answer(lambda request: Reply(200, json.dumps({"id": len(origin.requests)}), {"ETag": '"v 1"'}))
    early = daemon.run("send", "-d", "1", origin.url + "/early").stdout.strip()
    daemon.wait(early)
    daemon.run("pause")
    late = daemon.run("send", "-d", "2", origin.url + "/late").stdout.strip()
    tokens = [
        {"token": "E1", "job": early, "pointer": "/id"},
        {"token": "T1", "job": early, "header": "ETag"},
        {"token": "L1", "job": late, "pointer": "/id"},
    ]
    body = '{"a": "E1", "b": "L1", "note": "{{after/id}}"}'
    options = ["--after", late, "--lane", "l", "--json", body]
    daemon.run("send", *options, "--substitute", json.dumps(tokens), "-H", "If-Match: T1", origin.url + "/L1?t=T1")
    daemon.run("send", *options, "--literal", origin.url + "/literal")

    new_daemon().start().run("import", "-", stdin=daemon.run("export").stdout)
    *_, filled, literal = origin.wait_for(4)
    assert (filled.target, filled.header("If-Match")) == ("/2?t=%22v%201%22", '"v 1"')
    assert (filled.body, literal.body) == (b'{"a": 1, "b": 2, "note": "{{after/id}}"}', body.encode())
