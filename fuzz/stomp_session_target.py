"""Well-formed STOMP frames in any order break nothing, and touch nothing of another client's."""

import random
import re

from fuzz.bench import VICTIM_ID, VICTIMS_REPLIES
from fuzz.sessions import Sessions
from mantou.protocols.stomp.session import StompSession
from mantou.wire.stomp.codec import VERSIONS, encode

TOKENS = [b"\0", b"\7", b"\xfe", b"\xff"]

_DESTINATIONS = (
    *("/queue/a", "/topic/a", "/queue/a", "/topic/a", "/queue/work", "/topic/news", "/queue/full"),
    *("/queue/>", "/topic/>", "/queue/a,/topic/a", "/temp-queue/a", "/temp-topic/a", "/queue/"),
    *(f"/remote-temp-queue/{VICTIMS_REPLIES.name}", "/topic/VirtualTopic.a", "/queue/ActiveMQ.DLQ"),
    *("/queue/Consumer.a.VirtualTopic.>", "/topic/ActiveMQ.Advisory.>"),
)
_EXTRAS = {
    "SEND": (
        *(("persistent", "true"), ("persistent", "true"), ("expires", "1800000000100")),
        *(("JMSXGroupID", "g"), ("AMQ_SCHEDULED_DELAY", "100"), ("ActiveMQ.Retain", "true")),
        *(("reply-to", "/temp-queue/r"), ("a", "1"), ("priority", "x"), ("JMSXGroupSeq", "-1")),
    ),
    "SUBSCRIBE": (
        *(("activemq.subscriptionName", "s"), ("activemq.prefetchSize", "1"), ("browser", "true")),
        *(("activemq.prefetchSize", "0"), ("selector", "a = 1"), ("selector", "(")),
        *(("activemq.exclusive", "true"), ("activemq.retroactive", "true")),
        *(("activemq.noLocal", "true"), ("transformation", "jms-advisory-xml")),
    ),
    "UNSUBSCRIBE": (("activemq.subscriptionName", "s"), ("destination", "/queue/a")),
}


def seeds():
    return [random.Random(number).randbytes(400) for number in range(12)]


def _next_frame(dice, link, victims_tags):
    if not link.written and not dice.rarely():
        client_id = dice.pick("a", "b", "", "a", "victim")
        return encode(
            "CONNECT", {"accept-version": dice.pick(*VERSIONS), "client-id": client_id}, "1.0"
        )
    command = dice.pick(
        *("SEND", "SUBSCRIBE", "ACK") * 4, *("NACK", "UNSUBSCRIBE", "BEGIN", "COMMIT") * 2,
        *("ABORT", "DISCONNECT", "CONNECT"),
    )  # fmt: skip
    headers = {"receipt": "r"} if dice.pick(True, False) else {}
    if command in ("BEGIN", "COMMIT", "ABORT") or dice.pick(False, False, True):
        headers["transaction"] = dice.pick("1", "1", "2")
    if command in ("SEND", "SUBSCRIBE"):
        headers["destination"] = dice.pick(*_DESTINATIONS)
    if command in ("SUBSCRIBE", "UNSUBSCRIBE"):
        headers |= {
            "id": dice.pick(*"123"),
            "ack": dice.pick("client", "client-individual", "auto"),
        }
    if command in ("ACK", "NACK"):
        for name, source in (("id", "ack"), ("message-id",) * 2, ("subscription",) * 2):
            seen = re.findall(f"\n{source}:(.*)", link.written[-2_000:].decode(errors="replace"))[
                -4:
            ]
            theirs = f"1-{victims_tags[0]}" if name == "id" else f"{VICTIM_ID}:1:1:3"
            headers[name] = dice.pick(*reversed(seen), theirs).replace("\\c", ":")
    for _ in range(dice.pick(0, 1, 2) if command in _EXTRAS else 0):
        headers.update([dice.pick(*_EXTRAS[command])])
    if headers and dice.rarely():
        del headers[dice.pick(*headers)]
    return encode(command, headers, "1.0", b"body" if command == "SEND" else b"")


class _Stranger:
    def __init__(self, link, victims_tags):
        self.link = link
        self._victims_tags = victims_tags

    def next_frame(self, dice):
        return _next_frame(dice, self.link, self._victims_tags)

    def read_answers(self):
        """Only the newest deliveries are answered, and the `stomp` target checks the framing."""


SESSIONS = Sessions(StompSession, _Stranger)
check = SESSIONS.replay
