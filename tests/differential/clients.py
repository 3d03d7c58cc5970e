"""A script's clients, one class for each protocol.

`perform` takes a step and `look` returns the consumers' holdings with any errors. Each ends with a
round trip on every connection, so that what either side has written by then has been handled.
"""

import itertools
import time

from tests.differential.jvm import Jvm
from tests.differential.view import Delivery, Holding, comparable
from tests.protocols.stomp.wire import Client


class JavaClients:
    """The stock client, over OpenWire."""

    port = "openwire"

    def __init__(self):
        self._jvm = Jvm("org.apache.activemq.Driver")

    def perform(self, step):
        self._jvm.ask(step.verb, who=step.who, **step.options)

    def look(self):
        answer = self._jvm.ask("look")
        holdings = {
            name: Holding(**{key: list(map(self._delivery, held)) for key, held in lists.items()})
            for name, lists in answer["holdings"].items()
        }
        return holdings, answer["errors"]

    def abandon(self):
        self._jvm.ask("abandon")

    def close(self):
        self._jvm.close()

    @staticmethod
    def _delivery(fields):
        return Delivery(**fields | {"headers": comparable(fields["headers"])})


class StompClients:
    """STOMP 1.2. A connection is its own session, and has one transaction at a time."""

    port = "stomp"

    def __init__(self):
        self._connections = {}
        self._errors = []

    def perform(self, step):
        if step.verb == "connect":
            self._connections[step.who] = StompConnection(step, self._errors)
            return
        (name,) = (
            name
            for name, each in self._connections.items()
            if step.get("in", step.who) in (name, *each.holdings)
        )
        getattr(self._connections[name], step.verb)(step)
        if step.verb in ("disconnect", "cut"):
            del self._connections[name]
        else:
            self._connections[name].round_trip()

    def look(self):
        holdings = {}
        for connection in self._connections.values():
            connection.round_trip()
            for name, holding in connection.holdings.items():
                holdings[name] = Holding(*map(list, vars(holding).values()))
                holding.taken.clear()
        errors = self._errors.copy()
        self._errors.clear()
        return holdings, errors

    def abandon(self):
        while self._connections:
            self._connections.popitem()[1].cut()
        self._errors.clear()

    close = abandon


class StompConnection:
    _PER_DELIVERY = ("message-id", "timestamp", "subscription", "ack", "redelivered")

    def __init__(self, step, errors):
        self.holdings = {}
        self._modes = {}
        self._errors = errors
        self._numbers = itertools.count()
        self._transaction = None
        login = {"client-id": step.get("client_id"), "login": step.get("user")}
        self._client = Client(step["port"]).connect(_given(login))

    def disconnect(self, step):
        self._request("DISCONNECT")
        self.cut()

    def cut(self, step=None):
        self._client.close()

    def begin(self, step):
        self._transaction = f"transaction-{next(self._numbers)}"
        self._request("BEGIN", transaction=self._transaction)

    def commit(self, step):
        self._end_transaction("COMMIT")
        for holding in self.holdings.values():
            holding.claimed.clear()

    def rollback(self, step):
        self._end_transaction("ABORT")
        for holding in self.holdings.values():
            holding.unacknowledged += holding.claimed
            holding.unacknowledged.sort(key=lambda each: each.handle[0])
            holding.claimed.clear()

    def send(self, step):
        headers = {
            "destination": step["to"],
            "transaction": self._transaction,
            "correlation-id": step["number"],
            "persistent": "transient" not in step,
            "expires": time.time_ns() // 10**6 + step["ttl_ms"] if "ttl_ms" in step else None,
            "JMSXGroupID": step.get("group"),
            "JMSXGroupSeq": step.get("sequence"),
            "JMSXUserID": step.get("claims_user"),
            "ActiveMQ.Retain": step.get("retain"),
            **{name: step.get(name) for name in ("priority", "colour", "size")},
        }
        self._request("SEND", f"message {step['number']}", **headers)

    def subscribe(self, step):
        self.holdings[step.who] = Holding()
        self._modes[step.who] = step.get("ack", "auto")
        headers = {
            "id": step.who,
            "destination": step["to"],
            "ack": self._modes[step.who].replace("individual", "client-individual"),
            "selector": step.get("selector"),
            "activemq.subscriptionName": step.get("durable"),
            "activemq.prefetchSize": step.get("prefetch"),
            "activemq.noLocal": step.get("no_local"),
            **{f"activemq.{k}": step.get(k) for k in ("priority", "exclusive", "retroactive")},
        }
        if "receipt" in step:
            self._request("SUBSCRIBE", **headers)
        else:
            self._client.post("SUBSCRIBE", _given(headers))

    def close(self, step):
        self._request("UNSUBSCRIBE", id=step.who)
        del self.holdings[step.who]

    def unsubscribe(self, step):
        self._request("UNSUBSCRIBE", id="none", **{"activemq.subscriptionName": step["durable"]})

    def ack(self, step):
        holding = self.holdings[step.who]
        end = [each.handle for each in holding.unacknowledged].index(step["handle"]) + 1
        covered = slice(0 if self._modes[step.who] == "client" else end - 1, end)
        if self._transaction:
            holding.claimed += holding.unacknowledged[covered]
        del holding.unacknowledged[covered]
        self._request("ACK", id=step["handle"][1], transaction=self._transaction)

    def nack(self, step):
        unacknowledged = self.holdings[step.who].unacknowledged
        unacknowledged[:] = [each for each in unacknowledged if each.handle != step["handle"]]
        self._request("NACK", id=step["handle"][1])

    def round_trip(self):
        """STOMP has no frame that does nothing. An empty transaction comes closest."""
        self._request("BEGIN", transaction=f"round-trip-{next(self._numbers)}")

    def _end_transaction(self, command):
        transaction, self._transaction = self._transaction, None
        self._request(command, transaction=transaction)

    def _request(self, command, body="", **headers):
        receipt = str(next(self._numbers))
        self._client.post(command, _given(headers | {"receipt": receipt}), body)
        while frame := self._client.read():
            if frame.command == "MESSAGE":
                self._accept(frame)
            elif frame.command == "ERROR":
                self._errors.append(frame.get("message"))
            if frame.get("receipt-id") == receipt:
                return
        self._errors.append(f"The broker closed the connection at {command}.")

    def _accept(self, frame):
        name = frame.headers["subscription"]
        headers = {k: v for k, v in frame.headers.items() if k not in self._PER_DELIVERY}
        delivery = Delivery(
            comparable(headers | {"body": frame.text}),
            count=2 if frame.get("redelivered") == "true" else 1,
            is_exact=False,
            handle=(next(self._numbers), frame.get("ack")),
        )
        holding = self.holdings[name]
        (holding.taken if self._modes[name] == "auto" else holding.unacknowledged).append(delivery)


def _given(headers):
    return {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in headers.items()
        if value is not None
    }


PROTOCOLS = {"java": JavaClients, "stomp": StompClients}
