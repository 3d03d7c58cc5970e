"""A log that cannot be written holds up nobody, and loses no line without saying so."""

import os
import re
import socket
import subprocess
import sys

from mantou.core.model.address import queue
from tests.faults.connections import Stomp
from tests.support.process import accepts, clean_environment, wait_until
from tests.support.serve import MANTOU, MantouProcess

_PROLOGUE = """
import logging, sys
from mantou.server import logs
logs.configure("text", "info")
log = logging.getLogger("mantou").info
"""


def run(program, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-c", _PROLOGUE + program], **streams)


def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, b"\n" * 2**24)
    os.set_blocking(writer, True)
    return reader, writer


def test_a_broker_serves_while_nobody_reads_its_output_and_then_tells_everything(tmp_path):
    broker = MantouProcess(tmp_path)
    ports = ["--stomp-port", broker.stomp_port, "--openwire-port", "off", "--http-port", "off"]
    command = [str(part) for part in (*MANTOU, "serve", *ports)]
    reader, writer = full_pipe()
    options = {"cwd": tmp_path, "env": clean_environment(), "stdout": writer, "stderr": writer}
    with os.fdopen(reader) as output, subprocess.Popen(command, **options) as process:
        os.close(writer)
        try:
            wait_until(lambda: accepts(broker.stomp_port), "the broker")
            with socket.create_connection(("127.0.0.1", broker.stomp_port), timeout=60) as stranger:
                stranger.sendall(b"NONSENSE\n\n\0")
                assert stranger.recv(1_000).startswith(b"ERROR")
            with Stomp(broker).log_in() as client:
                client.subscribe(queue("orders"))
                client.send(queue("orders"), b"bun")
                assert client.receive().body == b"bun"
            process.terminate()
            text = output.read()
        finally:
            process.kill()
    assert re.search(r"(?s)Mantou is ready.*NONSENSE.*Mantou has stopped", text)


def test_lines_beyond_the_limit_are_dropped_and_counted():
    program = "for n in range(20_000): log('%d %s', n, 'x' * 1_000)\nprint('done', flush=True)"
    with run(program) as process:
        assert process.stdout.readline() == "done\n"
        lines = process.stderr.read().splitlines()
    kept = [int(line.split()[3]) for line in lines if " INFO " in line]
    gaps = re.findall(r"WARNING ([\d,]+) lines are missing", "\n".join(lines))
    assert kept == sorted(kept) and 3_000 < len(kept) < 4_500
    assert len(kept) + sum(int(gap.replace(",", "")) for gap in gaps) == 20_000


def test_lines_that_a_full_disk_refuses_are_counted(tmp_path):
    program = """if True:
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
        log("first"), log("second"), logs.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        log("third")"""
    with (tmp_path / "log").open("w") as file, run(program, stderr=file) as process:
        assert process.wait() == 0
    assert re.search(r"2 lines are missing.*\n.* third\n", (tmp_path / "log").read_text())


def test_a_fatal_error_loses_no_line():
    program = "for n in range(5_000): log('line %d', n)\nraise ValueError('fatal')"
    with run(program) as process:
        text = process.stderr.read()
    assert text.count(" INFO ") == 5_000 and text.endswith("ValueError: fatal\n")


def test_a_log_that_is_never_read_cannot_keep_the_process_alive():
    reader, writer = full_pipe()
    with run("logs._EXIT_PATIENCE_S = 0.1\nlog('unread')", stderr=writer) as process:
        assert process.wait(60) == 0
    os.close(reader)
    os.close(writer)
