"""A short turn of the damage sweep. `python -m tests.faults damage` is the long one."""

from mantou.store.embedded import highwater
from tests.faults import sweep


async def test_damage_to_any_file_loses_nothing_without_a_word(tmp_path):
    report = await sweep.run(tmp_path, places=25, seed=1)
    assert report.problems == []
    assert {outcome for _, _, outcome, _ in report.outcomes} == {"served", "refused", "stopped"}


async def test_the_sweep_catches_a_store_that_does_not_know_how_far_its_logs_had_got(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(highwater, "read", lambda path: 0)
    report = await sweep.run(tmp_path, places=0, seed=1)
    assert "killed, mantou.db-commits, zeroed" in "\n".join(report.problems)
