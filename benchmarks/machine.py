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
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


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
