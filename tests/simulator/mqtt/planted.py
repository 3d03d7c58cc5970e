"""Bugs to plant in the broker's MQTT, one for each promise."""

from unittest.mock import patch

from mantou.core.destinations.retained import Retained
from mantou.core.mqtt.exchanges import Exchanges
from mantou.core.mqtt.records import Records
from mantou.core.mqtt.sessions import Sessions
from mantou.core.mqtt.subscriber import Subscriber
from mantou.core.mqtt.wills import Wills
from mantou.core.persistence.reader import Cursor
from mantou.core.sessions.sender import Sender
from tests.simulator.planted import Bug


def _acknowledge_before_the_commit():
    send = Sender.send

    def send_and_answer(sender, message, done, transaction, write=None):
        if write is not None or not sender.fails_in_line:  # which leaves MQTT below QoS 2
            return send(sender, message, done, transaction, write)
        send(sender, message, lambda error: None, transaction)
        return done(None)

    return patch.object(Sender, "send", send_and_answer)


def _keep_the_first_retained():
    note = Retained._note

    def note_if_new(retained, message):
        if message.content_once().destination not in retained.index:
            note(retained, message)

    return patch.object(Retained, "_note", note_if_new)


def _store_what_follows_a_refusal():
    submit = Sender.submit

    def submit_alone(sender, change):
        sender.fails_in_line = False
        submit(sender, change)

    return patch.object(Sender, "submit", submit_alone)


def _do_nothing(owner, name):
    return lambda: patch.object(owner, name, lambda *arguments: None)


BUGS = {
    "a PUBACK before its commit": Bug(_acknowledge_before_the_commit, "is lost for|retains"),
    "an incoming packet ID that is not stored": Bug(_do_nothing(Exchanges, "_write"), "twice"),
    "an outgoing packet ID that is not stored": Bug(
        _do_nothing(Exchanges, "begin"), "no PUBREL comes|twice|another message"
    ),
    "logs that are merged out of order": Bug(
        lambda: patch.object(Cursor, "lowest_seq", lambda cursor: 0), "overtook"
    ),
    "a message that passes a refused one": Bug(_store_what_follows_a_refusal, "overtook|retains"),
    "a retained message that is not replaced": Bug(
        _keep_the_first_retained, "retains|not the last retained"
    ),
    "a will that outlasts its message": Bug(_do_nothing(Records, "delete_in"), "twice"),
    "a will that is not stored": Bug(_do_nothing(Wills, "restore"), "is lost for|retains"),
    "a session that never expires": Bug(_do_nothing(Sessions, "_expire"), "should have ended"),
    "an UNSUBSCRIBE that does nothing": Bug(_do_nothing(Subscriber, "unsubscribe"), "is not for"),
}
