"""What Linux says of the machine and of a process."""

import os
import platform
import re
import statistics
import time
from pathlib import Path


def describe():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory_gb:.0f} GB, Linux, Python {platform.python_version()}"
    )


def peak_memory_mb(pid):
    """The most that a process has held in memory since it started."""
    return _figure(pid, "status", "VmHWM") / 1024


def resident_mb(pid):
    return _figure(pid, "status", "VmRSS") / 1024


def written_bytes(pid):
    """To files and sockets alike."""
    return _figure(pid, "io", "wchar")


def _figure(pid, file, name):
    found = re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())
    assert found, "The process has ended."
    return int(found[1])


def cpu_s(pid):
    """Of all its threads. This is the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def main_thread_cpu_s(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def folder_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def bare_sync_ms(folder, writes=300):
    """The least that a confirmed send can cost here: one write to space that exists, one sync."""
    page = bytes(4096)
    times = []
    with (folder / "sync-probe").open("wb", buffering=0) as file:
        file.write(page * writes)
        os.fsync(file.fileno())
        for number in range(writes):
            start = time.perf_counter()
            os.pwrite(file.fileno(), page, number * len(page))
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000
