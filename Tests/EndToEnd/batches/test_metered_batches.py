"""Batches of jobs that wait for an unmetered link for at most a duration."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from batches.steps import ANY_LANE, LINES, drain, resume, sent

SIX_HOURS = 'metered = "6h"'


def import_aged(daemon, hours, **options):
    """Queue a job for each body in `hours`, as if it had been accepted that long ago."""
    lines = [
        {"url": "m:/write", "body": body, "created_at": (datetime.now(UTC) - timedelta(hours=age)).isoformat()}
        for body, age in hours.items()
    ]
    daemon.run("import", "-", stdin="\n".join(json.dumps(line | options) for line in lines))


@pytest.mark.parametrize("backend", ["sqlite", "file", "postgres"])
@ANY_LANE
def test_a_job_whose_duration_has_run_out_takes_along_those_that_fit(paused, origin, options):
    daemon = paused(f'batch = {{ format = "lines", max_jobs = 3 }}\n{SIX_HOURS}')
    daemon.run("link", "metered")
    import_aged(daemon, {"a": 7, "b": 3, "c": 2, "d": 1}, **options)
    resume(daemon)
    daemon.wait_for_counts(delivered=3, waiting=1)
    assert origin.bodies == [b"a\nb\nc"]
    assert [problem["jobs"] for problem in daemon.status()["problems"] if problem["kind"] == "metered"] == [1]


@ANY_LANE
@pytest.mark.parametrize("link", ["metered", "unmetered"])
def test_a_replayed_batch_is_whole_although_only_some_durations_have_run_out(paused, configure, origin, options, link):
    daemon = paused(LINES)
    import_aged(daemon, {"a": 8, "b": 7, "c": 2, "d": 1}, **options)
    drain(daemon)
    configure(daemon, f"{LINES}\n{SIX_HOURS}", order="newest_first").reload()
    daemon.run("link", link)
    daemon.run("replay", "--since", "1h")
    drain(daemon)
    assert sent(origin) == [(origin.requests[0].key, b"a\nb\nc\nd")] * 2
