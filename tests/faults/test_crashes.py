import pytest

from tests.faults import crashes
from tests.support import databases


def assert_sound(report):
    assert not report.violations, str(report)
    assert all(report.counts[what] for what in ("confirmed messages", "confirmed acks"))


def test_the_embedded_store_keeps_every_promise_through_kills(tmp_path):
    assert_sound(crashes.run(tmp_path / "data", kills=15, seed=1))


@pytest.mark.parametrize("scheme", databases.SERVERS)
def test_a_database_keeps_every_promise_through_kills(tmp_path, scheme):
    store = databases.shared(scheme).create_database() + "?lease_ms=1500"
    assert_sound(crashes.run(tmp_path / "data", kills=3, seed=2, store=store))


def test_a_broker_that_confirms_before_it_commits_is_caught(tmp_path):
    # No commit ends before the kill, so whatever was confirmed is lost.
    sabotages = [["confirm_before_commit", 3_600]]
    report = crashes.run(tmp_path / "data", kills=1, seed=3, sabotages=sabotages)
    assert "lost" in {violation.kind for violation in report.violations}, str(report)
