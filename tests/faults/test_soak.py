from mantou.core.model.settings import MB
from tests.faults import soak


def test_after_mixed_load_nothing_is_left_behind(tmp_path):
    report = soak.run(tmp_path / "data", seconds=4, seed=1, backlog_bytes=20 * MB, pause_s=0.01)
    assert not report.problems, str(report)
    assert report.counts["connections"] > 0


def test_steady_growth_is_told_from_a_level():
    def report(*resident):
        quarters = [soak.Sample(megabytes * MB, 20, 30 * MB) for megabytes in resident]
        return soak.Report(quarters, None, None, None, [])

    assert not soak.growth(report(60, 80, 82, 81))
    assert soak.growth(report(70, 80, 90, 100))
