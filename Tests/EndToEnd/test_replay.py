"""`netqueue replay`, against a server that is restored from a backup."""

import copy
import json
import re
from datetime import datetime, timedelta

import pytest

from harness import Reply, eventually, free_port
from harness.client import call


class Shop:
    """Keeps orders under ids of its own, and answers a key that it knows with that key's first answer."""

    def __init__(self, origin):
        self.data = {"orders": {}, "answers": {}}
        self.last_id = 0
        origin.answer(self.answer)

    def answer(self, request):
        orders, answers = self.data["orders"], self.data["answers"]
        if request.key not in answers:
            if request.method == "POST":
                self.last_id += 1
                number = self.last_id
                orders[number] = request.json()
            else:
                number = int(request.path.split("/")[-1])
                if number not in orders:
                    return 404
                orders[number] |= request.json()
            answers[request.key] = json.dumps({"id": number})
        return Reply(200, answers[request.key], {"Content-Type": "application/json"})

    @property
    def orders(self):
        return list(self.data["orders"].values())


@pytest.fixture(params=["sqlite", "file", "transient", "postgres"])
def keeping(request, new_daemon):
    """A daemon that keeps bodies, on each backend."""
    daemon = new_daemon()
    storage = {"keep_bodies": True}
    if request.param == "postgres":
        return request.getfixturevalue("database").join(daemon, **storage).start()
    daemon.backend = request.param
    return daemon.configure(storage=storage).start()


def replay(daemon, *arguments):
    """The report, once all that was replayed has ended."""
    report = json.loads(daemon.run("replay", "--json", *arguments, check=False).stdout)
    daemon.run("flush", "--wait", "--timeout", "30s")
    return report["replayed"], {group["reason"]: group["ids"] for group in report["skipped"]}


def test_one_replay_mends_a_restored_server(keeping, origin):
    shop = Shop(origin)

    def sell(number):
        order = json.dumps({"number": number, "note": "x" * 100_000 * (number % 2)})
        made = keeping.send(f"{origin.url}/orders", order, lane="till")
        keeping.wait(keeping.send(origin.url + "/orders/{{after/id}}", '{"paid": true}', "PUT", after=made))

    sell(1)
    backup = copy.deepcopy(shop.data)
    for number in (2, 3, 4):
        sell(number)
    before = copy.deepcopy(shop.orders)
    first = origin.requests[:]
    shop.data = backup

    assert replay(keeping, "--since", "1h") == (8, {})
    assert shop.orders == before
    assert list(shop.data["orders"]) == [1, 5, 6, 7]
    again = origin.requests[len(first) :]
    assert sorted((r.key, r.body) for r in again) == sorted((r.key, r.body) for r in first)
    keeping.wait_for_counts(delivered=8, failed=0, held=0)


def test_a_job_that_is_still_waiting_follows_the_new_id(daemon, origin):
    shop = Shop(origin)
    made = daemon.wait(daemon.send(f"{origin.url}/orders", "{}"))["id"]
    daemon.run("pause")
    daemon.send(origin.url + "/orders/{{after/id}}", '{"paid": true}', "PUT", after=made, priority=9)
    shop.data = {"orders": {}, "answers": {}}
    daemon.run("replay", made)
    daemon.run("resume")
    daemon.wait_for_counts(delivered=2)
    assert shop.data["orders"] == {2: {"paid": True}}


def test_a_long_lane_goes_in_order_and_ahead_of_newer_jobs(daemon, origin):
    lines = [json.dumps({"url": f"{origin.url}/{n}", "lane": f"lane{n % 2}"}) for n in range(600)]
    daemon.run("import", "-", stdin="\n".join(lines))
    daemon.wait_for_counts(delivered=600)
    origin.stop()
    daemon.send(f"{origin.url}/600", lane="lane0")
    daemon.wait_for_destination(origin.url, "offline")
    assert daemon.run("replay", "--all").stdout == "Replaying 600 jobs.\n"
    origin.start()
    numbers = [int(request.path[1:]) for request in origin.wait_for(1201)[600:]]
    for lane in (0, 1):
        assert [n for n in numbers if n % 2 == lane] == list(range(lane, 601, 2))


def test_the_times_are_those_of_delivery_and_a_dry_run_sends_nothing(daemon, origin):
    early = daemon.wait(daemon.send(f"{origin.url}/early"))
    daemon.run("pause")
    late = daemon.send(f"{origin.url}/late")
    between = eventually(lambda: (now := daemon.status()["now"]) > daemon.job(late)["created_at"] and now)
    eventually(lambda: daemon.status()["now"] > between)
    daemon.run("resume")
    daemon.wait(late)

    assert daemon.run("replay", "--since", between, "--dry-run").stdout == "Would replay 1 job.\n"
    assert daemon.status()["jobs"]["delivered"] == 2
    assert daemon.jobs(f"since={between}") == []
    assert replay(daemon, "--since", between) == (1, {})
    assert replay(daemon, "--until", between, "--new-key") == (1, {})
    assert origin.targets == ["/early", "/late", "/late", "/early"]
    assert origin.requests[1].key == origin.requests[2].key
    assert origin.requests[3].key not in (early["key"], None)


def test_what_must_not_go_again_is_skipped_and_named(daemon, origin):
    def delivered(path, body="", **options):
        return daemon.wait(daemon.send(origin.url + path, body, **options))["id"]

    large = delivered("/large", "x" * 5000)
    once = delivered("/once", at_most_once=True)
    old = delivered("/old", replace="position", lane="a")
    delivered("/new", replace="position", lane="b")
    kept = delivered("/kept", replace="price")
    daemon.run("cancel", daemon.send(origin.url, replace="price", delay="1h"))
    del origin.requests[:]

    assert replay(daemon, "--lane", "a") == (0, {"superseded": [old]})
    done = daemon.run("replay", "--all", check=False)
    assert done.returncode == 1
    assert f"Skipped 1 job: the body is no longer kept\n  {large}\n" in done.stdout
    assert f"replayed only by id\n  {once}\n" in done.stdout
    assert "keep_bodies" in done.stderr
    daemon.wait(kept)
    assert replay(daemon, once, old) == (1, {"superseded": [old]})
    assert sorted(origin.targets) == ["/kept", "/new", "/once"]


def test_a_gateways_writes_are_replayed_unless_their_caller_got_an_error(new_daemon, origin, folder):
    socket = folder / "gateway.sock"
    settings = f'[upstream.shop]\nurl = "{origin.url}"\nlisten = "{socket}"\nqueue_after = "30s"\n'
    daemon = new_daemon().configure(settings).start()
    origin.script(201, 422)
    assert [call(socket, "POST", path, "x", ()).status for path in ("/good", "/bad")] == [201, 422]
    replayed, skipped = replay(daemon, "--destination", "shop")
    assert (replayed, list(skipped)) == (1, ["got_error"])
    assert origin.targets == ["/good", "/bad", "/good"]


def test_a_replay_outlasts_a_crash(daemon, origin):
    ids = [daemon.wait(daemon.send(f"{origin.url}/{n}", lane="till"))["id"] for n in range(3)]
    origin.stop()
    daemon.run("replay", *reversed(ids))
    daemon.kill()
    origin.start()
    daemon.start()
    assert [request.target for request in origin.wait_for(6)] == ["/0", "/1", "/2"] * 2


def test_wrong_requests_change_nothing(daemon, origin):
    delivered = daemon.wait(daemon.send(origin.url))["id"]
    waiting = daemon.send(f"http://127.0.0.1:{free_port()}")
    for arguments, status, words in [
        ([], 2, "needs ids, a filter or --all"),
        ([delivered, "--lane", "a"], 2, "not both"),
        ([delivered, waiting], 2, "cannot be replayed"),
        ([delivered, "0000000000"], 1, "no job"),
        ([delivered] * 401, 2, "at most 400 ids"),
        (["--state", "failed"], 2, "use retry"),
        (["--since", "yesterday"], 2, "a duration or a time"),
        (["--since", "1h", "--until", "2h"], 2, "later than until"),
    ]:
        done = daemon.run("replay", *arguments, check=False)
        assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    assert daemon.call("POST", "/v1/replay").status == 400
    daemon.run("retry", "--all")
    assert (daemon.job(delivered)["state"], len(origin.requests)) == ("delivered", 1)


def test_a_job_does_not_go_with_the_id_of_one_that_is_skipped(daemon, origin):
    shop = Shop(origin)
    made = daemon.send(f"{origin.url}/orders", "{}", at_most_once=True)
    paid = daemon.send(origin.url + "/orders/{{after/id}}", '{"paid": true}', "PUT", after=made)
    sent = daemon.wait(daemon.send(origin.url + "/orders/{{after/id}}", '{"sent": true}', "PUT", after=paid))["id"]
    # The restored server has given that id to somebody else's order.
    shop.data = {"orders": {1: {}}, "answers": {}}

    assert replay(daemon, "--all") == (0, {"at_most_once": [made], "parent_skipped": [paid, sent]})
    assert replay(daemon, made, paid, sent) == (3, {})
    assert shop.data["orders"] == {1: {}, 2: {"paid": True, "sent": True}}


def test_a_replayed_job_has_all_of_its_time_again(daemon, origin):
    job_id = daemon.wait(daemon.send(origin.url, expire="1h"))["id"]
    daemon.run("pause")
    before = daemon.status()["now"]
    daemon.run("replay", job_id)
    job = json.loads(daemon.run("export").stdout)
    passed = datetime.fromisoformat(job["exported_at"]) - datetime.fromisoformat(before)
    number, unit = re.fullmatch(r"(\d+)(\D+)", job["expire"]).groups()
    left = timedelta(milliseconds=int(number) * {"ms": 1, "s": 1000, "h": 3_600_000}[unit])
    assert left + passed >= timedelta(hours=1, milliseconds=-2)


@pytest.fixture
def batching(new_daemon, origin):
    """A paused daemon whose upstream `m` batches the writes to `/write`."""
    route = '[[upstream.m.route]]\npath = "/write"\nbatch = { format = "lines" }\n'
    daemon = new_daemon().configure(f'[upstream.m]\nurl = "{origin.url}"\n{route}').start()
    daemon.run("pause")
    return daemon


def test_the_newest_value_follows_a_batch_that_has_an_older_one(batching, origin):
    batching.send("m:/write", "old", lane="a", replace="position")
    last = batching.send("m:/write", "other", lane="a")
    batching.run("resume")
    batching.wait(last)
    batching.wait(batching.send("m:/write", "new", lane="a", replace="position"))
    assert replay(batching, "--all") == (3, {})
    assert origin.bodies == [b"old\nother", b"new"] * 2


def test_a_batch_goes_whole_although_a_job_has_come_to_follow_one_of_its_own(batching, origin):
    _, second, _ = (batching.send("m:/write", body) for body in "abc")
    batching.run("resume")
    batching.wait_for_counts(delivered=3)
    batching.wait(batching.send("m:/receipt", "d", after=second))
    assert replay(batching, "--all") == (4, {})
    sent = [(request.key, request.body) for request in origin.requests]
    assert sent[2:] == sent[:2]


def test_a_span_includes_a_job_at_either_end(daemon, origin):
    for _ in range(10):
        job = daemon.wait(daemon.send(origin.url))
        found = daemon.jobs(f"since={job['created_at']}&until={job['created_at']}")
        assert job["id"] in [each["id"] for each in found]
