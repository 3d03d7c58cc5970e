"""A power loss takes whatever was not synced, so no confirmation may leave before its sync."""

import itertools
import re
import shutil
from typing import NamedTuple

import pytest

from mantou.core.model.address import queue, topic
from mantou.wire.openwire.commands import IntegerResponse, Response
from tests.faults import sabotage, syscalls
from tests.faults.connections import LATER, NEVER, OpenWire, Stomp, xid
from tests.faults.nursery import ROOT
from tests.support.process import wait_until
from tests.support.requirements import require
from tests.support.serve import MANTOU

ORDERS, NEWS = queue("orders"), topic("news")
LOGS = "mantou.db-commits", "mantou.db-wal"


class Promise(NamedTuple):
    what: str
    request: bytes
    stored: bytes  # what the synced write must hold, if that can be told
    answer: bytes


class Script:
    """Asks for every kind of confirmation, and notes how each will look in the trace."""

    def __init__(self, connection, first_number):
        self.connection = connection
        self.promises = []
        self._written = []
        self._bodies = (b"<%b %d>" % (connection.protocol.encode(), n) for n in itertools.count())
        write = connection.write
        connection.write = lambda data: (self._written.append(data), write(data))
        connection.numbers = itertools.count(first_number)
        connection.log_in(connection.protocol)

    def run(self):
        client = self.connection
        client.subscribe(NEWS, name="synced-name")
        self._note("subscribe", self._last_number(), b"synced-name")
        for address in ORDERS, NEWS:
            body = next(self._bodies)
            self._note("send", client.send(address, body), body)
        self._note("durable ack", client.ack(client.receive()))
        self._burst()
        body = next(self._bodies)  # too large for the commit log
        self._note("large send", client.send(queue("large"), bytes(99_000) + body), body, body)
        consumer = client.subscribe(ORDERS)
        self._note("ack", client.ack(client.receive()))
        self._transact()
        client.stop(consumer)
        client.stop(client.subscribe(topic("other"), name="short-lived"))
        self._note("unsubscribe", client.unsubscribe("short-lived"))
        body = next(self._bodies)
        client.send(ORDERS, body, answer=NEVER)
        request = self._written[-1]
        self._note("close", client.close(), body, request)
        return self.promises

    def _burst(self):
        """These share commits, so a sync is often under way that does not cover the next one."""
        numbers = []
        for body in itertools.islice(self._bodies, 50):
            numbers.append(self.connection.send(ORDERS, body, answer=LATER))
            self._note("burst", numbers[-1], body)
        for number in numbers:
            self.connection.wait(number)

    def _transact(self):
        client, body = self.connection, next(self._bodies)
        transaction = client.begin()
        client.ack(client.receive(), transaction=transaction)
        client.send(ORDERS, body, transaction=transaction)
        self._note("commit", client.commit(transaction), body)
        if isinstance(client, OpenWire):
            branch, body = client.begin(xid("branch")), next(self._bodies)
            client.send(ORDERS, body, transaction=branch)
            self._note("prepare", client.prepare(branch), body)
            self._note("XA commit", client.commit_prepared(branch), body)

    def _last_number(self):
        return next(self.connection.numbers) - 1

    def _note(self, what, number, stored=b"", request=None):
        if isinstance(self.connection, Stomp):
            answer = b"RECEIPT\nreceipt-id:%d\n" % number
        else:
            kind = IntegerResponse if what == "prepare" else Response
            answer = kind.TYPE.to_bytes() + bytes(5) + number.to_bytes(4)
        self.promises.append(Promise(what, request or self._written[-1], stored, answer))


@pytest.fixture
def traced(serve, tmp_path):
    """Run the scripts on a traced broker. Return the trace, the promises and the data folder."""
    require(shutil.which("strace"), "strace: apt-get install strace")

    def run(command):
        output = tmp_path / "trace"
        broker = serve(command=[*syscalls.tracer(output), *command], env={"PYTHONPATH": str(ROOT)})
        promises = [
            *Script(OpenWire(broker), first_number=1_000).run(),
            *Script(Stomp(broker), first_number=2_000).run(),
        ]
        broker.stop()
        end = re.compile(rf"^{broker.pid} +\+\+\+ exited", re.MULTILINE)
        wait_until(lambda: end.search(output.read_text()), "the end of the trace")
        return syscalls.Trace(output.read_text()), promises, broker.data.resolve()

    return run


def is_synced(trace, data, stored, **between):
    return any(trace.is_synced(str(data / log), stored, **between) for log in LOGS)


def broken(trace, promises, data):
    return {
        promise.what
        for promise in promises
        if not is_synced(
            trace,
            data,
            promise.stored,
            after=trace.received(promise.request),
            before=trace.sent(promise.answer),
        )
    }


def test_no_confirmation_leaves_before_the_sync_that_covers_it(traced):
    trace, promises, data = traced(MANTOU)

    assert broken(trace, promises, data) == set()
    # A new file or folder is durable only once the folder that lists it is synced.
    first_answer = trace.sent(promises[0].answer)
    for folder in data, data.parent:
        assert trace.syncs(str(folder))[0].ended < first_answer.began
    # Nor does a consumer see a message that a power loss could take back.
    for promise in promises:
        if promise.what == "send":
            request, delivery = trace.received(promise.request), trace.sent(promise.stored)
            assert is_synced(trace, data, promise.stored, after=request, before=delivery)


@pytest.mark.parametrize("fault", ["confirm_before_commit", "commit_without_sync"])
def test_the_trace_gives_away_a_broker_that_does_otherwise(traced, fault):
    assert broken(*traced(sabotage.command(fault))) >= {
        *("send", "large send", "burst", "commit", "prepare")
    }
