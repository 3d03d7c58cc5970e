"""Readings of a running broker: its own metrics, and what the kernel knows of it."""

import re
import urllib.request
from contextlib import suppress
from pathlib import Path

from mantou.core.model.settings import MB
from tests.support.process import PATIENCE_S

# The reserve for a full disk and both logs stay, and take about 16 MB.
DRAINED_DATA_BYTES = 19 * MB
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(broker, path, method="GET"):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(broker.http_url + path, headers=headers, method=method)
    with _DIRECT.open(request, timeout=PATIENCE_S) as response:
        return response.read().decode()


def metrics(broker):
    """Each sample by its name and labels, without the prefix."""
    samples = re.findall(r"^mantou_(.+) (\S+)$", fetch(broker, "/metrics"), re.MULTILINE)
    return {name: float(value) for name, value in samples}


def resident_bytes(broker, field="VmRSS"):
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def peak_resident_bytes(broker):
    return resident_bytes(broker, "VmHWM")


def descriptors(broker):
    return len(list(Path(f"/proc/{broker.pid}/fd").iterdir()))


def cpu_ticks(broker):
    fields = Path(f"/proc/{broker.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def data_bytes(broker):
    """With the spill file, which has no name and can be found only through its descriptor."""
    sizes = {}
    for file in [*broker.data.iterdir(), *Path(f"/proc/{broker.pid}/fd").iterdir()]:
        with suppress(FileNotFoundError):
            if file.resolve().parent == broker.data.resolve():
                status = file.stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
