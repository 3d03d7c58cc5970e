"""Raw results: one JSON line a measurement, written at once, and merged over runs when read."""

import hashlib
import json
import statistics
from collections import defaultdict
from datetime import UTC, datetime

from benchmarks import machine
from tests.support.cache import ROOT


def source_version():
    digest = hashlib.sha256()
    for file in sorted((ROOT / "src").rglob("*")):
        if file.suffix in (".py", ".so"):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


class Recorder:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S}.jsonl"
        self._machine = machine.describe()
        self._version = source_version()

    def record(self, broker, result):
        version = self._version if broker.startswith("mantou") else None
        line = {"broker": broker, **result, "source": version, "machine": self._machine}
        with self._path.open("a") as file:
            print(json.dumps(line), file=file)


class Results:
    """Every run in a folder. A newer Mantou's results for a workload replace an older one's."""

    def __init__(self, folder):
        self._records = defaultdict(list)
        self.machines = set()
        for path in sorted(folder.glob("*.jsonl")):
            for record in map(json.loads, path.read_text().splitlines()):
                records = self._records[record["broker"], record["workload"]]
                if records and records[-1]["source"] != record["source"]:
                    records.clear()
                records.append(record)
                self.machines.add(record["machine"])

    def having(self, brokers, workloads):
        """Those of these brokers, and of these workloads, that have any result."""
        pairs = self._records.keys()
        return (
            [each for each in brokers if any((each, name) in pairs for name in workloads)],
            [name for name in workloads if any((each, name) in pairs for each in brokers)],
        )

    def values(self, broker, workload, figure):
        records = self._records.get((broker, workload), [])
        return [record[figure] for record in records if figure in record]

    def median(self, broker, workload, figure="ms"):
        values = self.values(broker, workload, figure)
        return statistics.median(values) if values else None

    def timed_rounds(self, broker, workload):
        rounds = [ms for run in self.values(broker, workload, "rounds_ms") for ms in run]
        return rounds or self.values(broker, workload, "ms")
