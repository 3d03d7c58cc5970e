"""Read a broker's system calls, as strace records them, in the order in which they happened."""

import re
from dataclasses import dataclass

_READS = ("read", "recvfrom", "recvmsg")
_WRITES = ("write", "writev", "pwrite64", "sendto", "sendmsg")
_SYNCS = ("fsync", "fdatasync")
_START = re.compile(r"(\d+) +(\w+)\(\d+<([^>]*)>(.*)")
_RESUMED = re.compile(r"(\d+) +<\.\.\. \w+ resumed>(.*)")
_HEX = re.compile(r'"((?:\\x..)*)"')


@dataclass
class Call:
    name: str
    target: str  # a path, or socket:[inode]
    data: bytes
    began: int  # line numbers, which order the calls of all threads
    ended: int
    failed: bool


def tracer(output):
    """The start of a command line. With -D the traced program is the process that was started."""
    calls = ",".join([*_READS, *_WRITES, *_SYNCS])
    return "strace", "-Dfy", "--seccomp-bpf", "-xx", "-s", 1 << 20, "-e", calls, "-o", output


class Trace:
    def __init__(self, text):
        self.calls = []
        unfinished = {}
        for number, line in enumerate(text.splitlines()):
            if match := _START.match(line):
                thread, name, target, rest = match.groups()
                call = Call(name, _bytes(target).decode(), b"", number, number, False)
            elif (match := _RESUMED.match(line)) and match[1] in unfinished:
                thread, rest = match.groups()
                call = unfinished.pop(thread)
            else:
                continue
            call.data += b"".join(map(_bytes, _HEX.findall(rest)))
            if rest.endswith("<unfinished ...>"):
                unfinished[thread] = call
            else:
                call.ended, call.failed = number, not re.search(r"= \d+$", rest)
                self.calls.append(call)

    def received(self, data):
        return self._first(_READS, "socket:", data)

    def sent(self, data):
        return self._first(_WRITES, "socket:", data)

    def syncs(self, path):
        return [c for c in self.calls if c.name in _SYNCS and c.target == path and not c.failed]

    def is_synced(self, path, data, *, after, before):
        """Whether, between two calls, `data` was written to the file and the file then synced."""
        return any(
            after.ended < write.began
            and data in write.data
            and any(write.ended < sync.began <= sync.ended < before.began for sync in syncs)
            for syncs in [self.syncs(path)]
            for write in self.calls
            if write.name in _WRITES and write.target == path
        )

    def _first(self, names, target, data):
        found = [
            call
            for call in self.calls
            if call.name in names and call.target.startswith(target) and data in call.data
        ]
        assert found, f"The trace has no {' or '.join(names)} of {data!r}."
        return min(found, key=lambda call: call.began)


def _bytes(escaped):
    return bytes.fromhex(escaped.replace("\\x", ""))
