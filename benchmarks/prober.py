"""Watch a broker's event loop from outside: `python -m benchmarks.prober STOMP_PORT PID`.

It asks for a receipt that needs no store, every few milliseconds. No turn of the loop can be longer
than the time between two answers, so the longest such time is an upper bound. It is taken by the
clock, and as CPU time of the loop's thread, which other work on the machine does not lengthen.
A line on stdin ends it. It is a process of its own, so that a busy client does not delay it.
"""

import json
import select
import sys
import time

from benchmarks import machine
from benchmarks.stomp import Stomp

_PAUSE_S = 0.005


def probe(port, pid):
    client = Stomp(port)
    print("probing", flush=True)
    longest_s = longest_cpu_s = 0.0
    last_s, last_cpu_s = time.perf_counter(), machine.main_thread_cpu_s(pid)
    is_ending = False
    while not is_ending:
        is_ending = bool(select.select([sys.stdin], [], [], _PAUSE_S)[0])
        client.request_all([(command, {"transaction": "t"}) for command in ("BEGIN", "ABORT")])
        now_s, cpu_s = time.perf_counter(), machine.main_thread_cpu_s(pid)
        longest_s = max(longest_s, now_s - last_s)
        longest_cpu_s = max(longest_cpu_s, cpu_s - last_cpu_s)
        last_s, last_cpu_s = now_s, cpu_s
    return {"turn_ms": longest_s * 1000, "turn_cpu_ms": longest_cpu_s * 1000}


if __name__ == "__main__":
    print(json.dumps(probe(*map(int, sys.argv[1:]))), flush=True)
