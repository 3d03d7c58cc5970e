"""Run a scenario through a proxy, break things as it says, and see what the broker has after it."""

import logging
import os
import signal
import stat
import sys
import threading
import time
import traceback
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import mantou
from tests.client.seeded.drivers import DRIVERS
from tests.client.seeded.history import History
from tests.client.seeded.programs import IDLE_S, POLL_S, Planned, Programs
from tests.client.seeded.scenario import RESTARTS
from tests.client.steps import failover, take
from tests.support.process import PATIENCE_S
from tests.support.proxy import Proxy


def run(scenario, broker, patience_s=PATIENCE_S):
    """Needs the main thread, for its signals, and a broker that nobody else uses."""
    history, name = History(patience_s), "t" + uuid.uuid4().hex[:12]
    before, log_before = _resources(), len(broker.log)
    if options := scenario.subscription(name):
        with mantou.connect(broker.url, client_id=name) as connection:
            connection.topic(name).subscribe(**options).close()
    with (
        Proxy(broker.openwire_port) as proxy,
        _noting_accidents(history),
        # A transaction that is run again waits so long for a repeat that another worker has.
        patch("mantou.client.consumer._REPEAT_PATIENCE_S", 2 * IDLE_S),
    ):
        driver = DRIVERS[scenario.client](history)
        programs = Programs(scenario, history, driver, failover(proxy.url), name)
        with _directed(programs, broker, proxy):
            driver.run(programs.run())
        _wait(lambda: not _client_threads() - before, patience_s)
    _audit(programs, broker)
    _wait(lambda: not _resources() - before, patience_s)
    history.leaks += map(str, _resources() - before)
    if "Traceback" in (log := broker.log[log_before:]):
        history.accidents.append(log)
    return history


@contextmanager
def _directed(programs, broker, proxy):
    history, has_ended = programs.history, threading.Event()

    def direct():
        try:
            _break_things(programs, broker, proxy)
            _wait_for_the_jobs(programs, broker, has_ended)
        finally:
            programs.is_over = True
        if not has_ended.wait(history.patience_s):
            history.hangs.append(f"The programs did not end.\n{_stacks()}")
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR2)

    before = signal.signal(signal.SIGUSR2, signal.default_int_handler)
    director = threading.Thread(target=direct, name="director", daemon=True)
    director.start()
    try:
        yield
    except KeyboardInterrupt:
        if not history.hangs:
            raise
    except Exception:
        history.accidents.append(f"{traceback.format_exc(-6)}After {history.turns[-3:]}")
    finally:
        has_ended.set()
        director.join()
        signal.signal(signal.SIGUSR2, before)


def _break_things(programs, broker, proxy):
    history, workers = programs.history, len(programs.scenario.workers)
    for fault in programs.scenario.faults:
        due = len(history.turns) + fault.turns
        _wait(lambda due=due: len(history.turns) >= due, 4 * IDLE_S)
        history.breaks += workers
        if fault.kind in RESTARTS:
            getattr(broker, fault.kind)()
            continue
        getattr(proxy, fault.kind)()
        if fault.kind != "cut":
            time.sleep(fault.lasts_s)
            history.breaks += workers * (fault.kind == "cut_client_side")
            proxy.cut()


def _wait_for_the_jobs(programs, broker, has_ended):
    history = programs.history

    def is_finished():
        time.sleep(IDLE_S)
        has_sent = programs.has_sent
        _note_results(programs, connection)
        return has_ended.is_set() or (has_sent and not history.unfinished(programs.scenario.jobs))

    with mantou.connect(broker.url) as connection:
        if not _wait(is_finished, history.patience_s):
            jobs = sorted(history.unfinished(programs.scenario.jobs))
            history.hangs.append(f"The workers did not get to jobs {jobs}.\n{_stacks()}")


def _note_results(programs, connection):
    outputs, dead = connection.queue(f"{programs.name}.output"), connection.queue("ActiveMQ.DLQ")
    programs.history.outputs = [message.body for message in outputs.browse()]
    programs.history.dead = [
        (int(message.body), message.properties.get("dlqDeliveryFailureCause"))
        for message in dead.browse()
        if message.original_destination.endswith(programs.name)
    ]


def _audit(programs, broker):
    """Take everything, which also leaves the broker empty for the next run."""
    history, name = programs.history, programs.name

    def drain(destination, **options):
        with destination.subscribe(max_redeliveries=None, **options) as subscription:
            destination.send(end := f"end {uuid.uuid4()}")
            while (message := take(subscription)).body != end:
                message.ack()
                yield message
            message.ack()

    with _connect_once_free(broker.url, name) as connection:
        left = drain(programs.source(connection), **programs.subscription)
        history.left = [(int(message.body), message.redeliveries) for message in left]
        _note_results(programs, connection)
        for queue in f"{name}.output", "ActiveMQ.DLQ":
            list(drain(connection.queue(queue)))
        if programs.subscription:
            connection.unsubscribe(**programs.subscription)


def _connect_once_free(url, client_id):
    def connect():
        with suppress(mantou.ClientIdInUse):
            return mantou.connect(url, client_id=client_id)

    return _wait(connect, PATIENCE_S)


@contextmanager
def _noting_accidents(history):
    """Exceptions that reach no caller."""

    def note(error):
        if not isinstance(error, Planned | SystemExit):
            history.accidents.append("".join(traceback.format_exception(error)))

    def note_record(record):
        if record.exc_info:
            note(record.exc_info[1])
        return False

    with (
        patch("threading.excepthook", lambda arguments: note(arguments.exc_value)),
        patch("sys.unraisablehook", lambda arguments: note(arguments.exc_value)),
        patch.object(logging.getLogger("mantou.client"), "filters", [note_record]),
    ):
        yield


def _client_threads():
    return {each for each in threading.enumerate() if each.name.startswith(("mantou", "program"))}


def _resources():
    found = _client_threads()
    for path in Path("/dev/fd").iterdir():
        with suppress(OSError):
            if stat.S_ISSOCK((status := os.fstat(int(path.name))).st_mode):
                found.add(f"socket {status.st_ino}")
    return found


def _stacks():
    frames = sys._current_frames()
    return "\n".join(
        f"{thread.name}:\n{''.join(traceback.format_stack(frames[thread.ident])[-9:])}"
        for thread in (threading.main_thread(), *_client_threads())
        if thread.ident in frames
    )


def _wait(condition, timeout_s):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return value
