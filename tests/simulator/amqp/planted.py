"""Bugs to plant in the broker's AMQP, one for each promise."""

from unittest.mock import patch

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.declined import Declined
from mantou.core.sessions.client import Client
from mantou.protocols.amqp.channel import Channel
from mantou.protocols.amqp.deliveries import Unsettled
from mantou.protocols.amqp.incoming import Incoming
from mantou.protocols.amqp.outgoing import Outgoing
from mantou.wire.amqp.message import AmqpEncoding
from tests.simulator.planted import Bug


def _instead(owner, name, replacement):
    """`replacement` gets the real method first."""

    def plant():
        real = getattr(owner, name)
        return patch.object(owner, name, lambda *given: replacement(real, *given))

    return plant


def _nothing(real, *arguments):
    pass


def _release_as_accepted(real, link, delivery, has_failed):
    link.acknowledge([delivery])


def _answer_at_once(real, client, done):
    done(None)


def _another_type(real, encoding, content):
    """A copy for another destination then takes OpenWire's encoding."""
    return None if content.original_destination else real(encoding, content)


BUGS = {
    "a release that loses the message": Bug(
        _instead(Outgoing, "give_back", _release_as_accepted), "is lost|overtook|has room|again"
    ),
    "a settled transfer that is never acknowledged": Bug(
        _instead(Outgoing, "_on_written", _nothing), "was acknowledged|came again"
    ),
    "a failed delivery that is not counted": Bug(
        _instead(Outgoing, "give_back", lambda real, link, each, _: real(link, each, False)),
        "count|not marked",
    ),
    "a copy that changes the bare message": Bug(
        _instead(AmqpEncoding, "build", _another_type), "another bare message"
    ),
    "one credit too many": Bug(
        _instead(Consumer, "grant", lambda real, consumer, count: real(consumer, count + 1)),
        "beyond its credit",
    ),
    "a window that is one frame too wide": Bug(
        _instead(Channel, "set_window", lambda real, channel, at, n: real(channel, at, n + 1)),
        "beyond its window",
    ),
    "a link that sleeps through its window's opening": Bug(
        _instead(Outgoing, "on_window", _nothing), "never gets a message"
    ),
    "a drain that never ends": Bug(
        _instead(Outgoing, "on_drained", _nothing), "drain that never", 10
    ),
    "a drain that does not wait for the store": Bug(
        _instead(Consumer, "_expects_more", _nothing), "the drain of .* ends without", 11
    ),
    "a sender's credit that is not renewed": Bug(
        _instead(Incoming, "_count_answer", _nothing), "never gets credit"
    ),
    "a declined message that is kept from the others": Bug(
        _instead(Declined, "wake", _nothing), "has room for", 54
    ),
    "an outcome that is settled before it is stored": Bug(
        _instead(Client, "flush_acks", _answer_at_once), "not owed|was rejected for good"
    ),
    "memory that outlasts its link": Bug(_instead(Unsettled, "clear", _nothing), "memory is still"),
}
