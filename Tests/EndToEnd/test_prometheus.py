"""`[metrics] listen` and the example alerts, with a real Prometheus."""

import json
import re
import socket
import subprocess

import pytest
import requests

from harness import Reply, eventually, free_port
from harness.client import PROJECT

ALERTS = PROJECT / "config/alerts.yml"


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def listening(daemon, port):
    return daemon.configure(f'[metrics]\nlisten = "127.0.0.1:{port}"\n')


def test_prometheus_scrapes_the_daemon_and_raises_an_alert(new_daemon, origin, folder, http):
    port, api = free_port(), f"127.0.0.1:{free_port()}"
    daemon = listening(new_daemon(), port).start()
    origin.script(503, Reply(200, "12345"), 400)
    for _ in range(2):
        daemon.wait(daemon.send(origin.url, "abc"))
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "netqueue", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={api}"]

    def query(expression, label="__name__"):
        try:
            reply = http.get(f"http://{api}/api/v1/query", params={"query": expression}, timeout=30)
        except requests.ConnectionError:
            return {}
        rows = reply.json()["data"]["result"] if reply.ok else []
        return {row["metric"].get(label): float(row["value"][1]) for row in rows}

    with subprocess.Popen(["prometheus", *flags], cwd=folder) as prometheus:
        try:
            alerts = eventually(lambda: query('ALERTS{alertstate="firing"}', "alertname"), timeout=90)
            assert list(alerts) == ["NetqueueHasFailedJobs"]
            outcomes = query(f'netqueue_destination_outcomes_total{{origin="{origin.url}"}}', "outcome")
            assert outcomes == {"delivered": 1, "failed": 1, "retried": 1, "cancelled": 0}
            assert query('{__name__=~"netqueue_destination_.*_bytes_total|netqueue_delivery_seconds_count"}') == {
                "netqueue_destination_sent_bytes_total": 9,
                "netqueue_destination_received_bytes_total": 5,
                "netqueue_delivery_seconds_count": 1,
            }
            assert 0.01 < query("histogram_quantile(1, netqueue_delivery_seconds_bucket)")[None] <= 60
        finally:
            prometheus.kill()


def test_the_alerts_are_valid_and_name_only_metrics_that_exist(daemon):
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    daemon.send(f"http://127.0.0.1:{free_port()}")
    page = daemon.call("GET", "/metrics").text
    used = set(re.findall(r"netqueue_\w+", ALERTS.read_text()))
    assert used and used <= set(re.findall(r"(?m)^netqueue_\w+", page))


def test_the_address_serves_nothing_else_and_follows_a_reload(new_daemon, origin, http):
    first, second = free_port(), free_port()
    daemon = listening(new_daemon(), first).start()
    for method, path in [("GET", "/v1/status"), ("POST", f"/v1/send/{origin.url}"), ("GET", "/metrics/../v1/jobs")]:
        assert http.request(method, f"http://127.0.0.1:{first}{path}").status_code == 404
    assert http.post(f"http://127.0.0.1:{first}/metrics").status_code == 405

    with socket.create_server(("127.0.0.1", second)):
        assert "metrics.listen" in listening(daemon, second).reload()
    assert http.get(f"http://127.0.0.1:{first}/metrics").ok
    listening(daemon, second).reload()
    assert http.get(f"http://127.0.0.1:{second}/metrics").ok
    with pytest.raises(requests.ConnectionError):
        http.get(f"http://127.0.0.1:{first}/metrics")


def test_counters_of_very_many_destinations_are_bounded_and_add_up(daemon, origin):
    lines = [json.dumps({"url": origin.url, "group": f"tenant{n}"}) for n in range(230)]
    daemon.run("import", "-", stdin="\n".join(lines))
    daemon.wait_for_counts(delivered=230)
    rows = re.findall(r'outcomes_total\{(.*),outcome="delivered"\} (\d+)', daemon.call("GET", "/metrics").text)
    assert (len(rows), dict(rows)['origin="other"']) == (201, "30")


def test_the_response_to_a_batch_counts_once(new_daemon, origin):
    route = '[[upstream.m.route]]\npath = "/write"\nbatch = { format = "lines", max_jobs = 3, wait = "1h" }\n'
    daemon = new_daemon().configure(f'[upstream.m]\nurl = "{origin.url}"\n{route}').start()
    origin.answer(Reply(200, "12345"))
    for body in "abc":
        daemon.send("m:/write", body)
    daemon.wait_for_counts(delivered=3)
    counts = re.findall(r"(?m)^netqueue_destination_(\w+)_bytes_total\S+ (\d+)", daemon.call("GET", "/metrics").text)
    assert counts == [("sent", "3"), ("received", "5")]
