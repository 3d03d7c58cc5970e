import pytest

from mantou.core.model.access import Right
from mantou.core.model.address import queue
from mantou.wire.amqp.frames import AMQP_HEADER, SASL_HEADER, frame
from tests.protocols.amqp.client import Client, connect
from tests.protocols.amqp.frames import framed, make, message


class OwnQueues:
    """A user has the destinations that begin with one of its groups."""

    def allows(self, user, right, address):
        return right is Right.ADMIN or address.name.startswith((*user.groups, "ActiveMQ."))

    allows_some = allows

    def is_administrator(self, user):
        return False


@pytest.fixture
async def guarded(core):
    core.access = OwnQueues()
    await core.restart()
    return core


async def sasl(core, mechanism, response=None, subject=None):
    client = Client(core)
    client.link.subject = subject
    await client.send(SASL_HEADER, framed("sasl_init", mechanism=mechanism, response=response))
    return client


def outcome_of(client):
    [outcome] = client.take("sasl_outcome")
    assert client.link.is_closed == (outcome.code != 0)
    return outcome.code


async def test_a_whole_conversation_may_come_at_once_or_byte_by_byte(core):
    data = b"".join(
        [
            *(SASL_HEADER, framed("sasl_init", mechanism="ANONYMOUS"), AMQP_HEADER),
            framed("open", container_id="hasty"),
            frame(0, b""),
            framed("begin", channel=7, next_outgoing_id=0, incoming_window=9, outgoing_window=9),
            framed("attach", channel=7, name="a", handle=42, target=make("target", address="q")),
            framed("transfer", channel=7, handle=42, delivery_id=0, payload=message("bun")),
            framed("close"),
        ]
    )
    for step in (len(data), 1):
        client = Client(core)
        for at in range(0, len(data), step):
            await client.send(data[at : at + step])
        kinds = [each.kind for each in client.take("disposition", "close")]
        assert (kinds, await core.texts(queue("q"))) == (["disposition", "close"], ["bun"])


async def test_a_client_of_0_9_1_is_answered_with_our_header(core):
    client = Client(core)
    with pytest.raises(Exception, match="AMQP 0-9-1"):
        Client(core).link.session.receive(b"AMQP\0\0\x09\1")
    await client.send(b"AMQP\0\0\x09\1")
    assert (client.take(), client.link.is_closed) == ([AMQP_HEADER], True)


async def test_where_there_are_logins_a_client_must_use_sasl(guarded):
    client = Client(guarded)
    await client.send(AMQP_HEADER, framed("open", container_id="a"))
    assert (client.take(), client.link.is_closed) == ([SASL_HEADER], True)
    client = await Client(guarded, amqp_allows_non_sasl=True).open()
    assert client.take("close")[0].error.condition == "amqp:unauthorized-access"


@pytest.mark.parametrize(
    ("mechanism", "response", "subject", "code"),
    [
        ("PLAIN", b"\0app\0secret", None, 0),
        ("PLAIN", b"app\0app\0secret", None, 0),
        ("PLAIN", b"admin\0app\0secret", None, 1),
        ("PLAIN", b"\0app\0wrong", "CN=app", 1),
        ("PLAIN", b"secret", None, 1),
        ("ANONYMOUS", None, None, 1),
        ("EXTERNAL", b"", "CN=app", 0),
        ("EXTERNAL", b"CN=app", "CN=other", 1),
        ("EXTERNAL", b"CN=app", None, 1),
        ("CRAM-MD5", None, None, 1),
    ],
)
async def test_sasl_lets_in_only_who_proves_a_name(guarded, mechanism, response, subject, code):
    client = await sasl(guarded, mechanism, response, subject)
    assert ("EXTERNAL" in client.take("sasl_mechanisms")[0].mechanisms) == (subject == "CN=app")
    assert outcome_of(client) == code
    if not code:
        session = await (await client.open()).begin()
        assert (await session.sender("app.orders")).error is None


async def test_plain_with_no_first_response_is_challenged(guarded):
    client = await sasl(guarded, "PLAIN")
    assert client.take("sasl_challenge")
    await client.send(framed("sasl_response", response=b"\0app\0secret"))
    assert outcome_of(client) == 0


async def test_rights_hold_on_links_and_on_each_relayed_message(guarded):
    session = await connect(guarded, user="app")
    relay = await session.sender()
    await relay.send("bun", to="app.orders")
    errors = [
        (await session.sender("payroll")).error,
        (await session.receiver("payroll")).error,
        (await relay.transfer(message("bun", to="payroll"))).error,
    ]
    assert {error.condition for error in errors} == {"amqp:unauthorized-access"}


async def test_a_container_id_in_use_is_refused_as_jms_clients_expect(core):
    core.connect("taken")
    client = await Client(core).open("taken")
    assert client.opened.properties == {"amqp:connection-establishment-failed": True}
    error = client.take("close")[0].error
    assert (error.condition, error.info) == (
        "amqp:invalid-field",
        {"invalid-field": "container-id"},
    )


async def test_the_idle_timeout_is_announced_as_by_activemq_and_enforced_no_sooner(core):
    client = await Client(core).open()
    assert (client.opened.idle_time_out, client.link.read_timeout_ms) == (15_000, 60_000)


@pytest.mark.parametrize(
    ("kind", "fields", "condition"),
    [
        ("attach", {"name": "again", "handle": 0}, "amqp:session:handle-in-use"),
        ("transfer", {"handle": 9, "delivery_id": 0}, "amqp:session:unattached-handle"),
        ("detach", {"handle": 9}, "amqp:session:unattached-handle"),
    ],
)
async def test_a_fault_of_one_session_ends_it_alone(core, kind, fields, condition):
    faulty = await connect(core)
    sound = await faulty.client.begin()
    await faulty.receiver("orders")
    await (await sound.sender("orders")).send("bun")
    await faulty.send(kind, **fields)
    assert faulty.ended.error.condition == condition
    await faulty.send(kind, **fields)
    await faulty.send("end")
    assert (await sound.receiver("orders")).bodies() == ["bun"]


@pytest.mark.parametrize(
    ("data", "condition"),
    [
        (b"\x7f\xff\xff\xff\2\0\0\0", "amqp:connection:framing-error"),
        (b"\0\0\0\4\2\0\0\0", "amqp:connection:framing-error"),
        (framed("sasl_init", mechanism="PLAIN"), "amqp:connection:framing-error"),
        (frame(0, b"\0\x53\x12\xd0\x7f\xff\xff\xff\0\0\0\1"), "amqp:decode-error"),
        (framed("detach"), "amqp:decode-error"),
        (framed("open", container_id="again"), "amqp:illegal-state"),
        (framed("detach", channel=3, handle=0), "amqp:illegal-state"),
    ],
)
async def test_a_frame_that_cannot_be_placed_closes_the_connection(core, data, condition):
    client = (await connect(core)).client
    await client.send(data)
    assert (client.take("close")[0].error.condition, client.link.is_closed) == (condition, True)


async def test_a_close_is_answered_once_all_before_it_is_stored(core):
    session = await connect(core)
    sender = await session.sender("orders")
    core.store.stall()
    sender.post(message("bun"), settled=True)
    await session.client.send(framed("close"))
    assert not session.client.take("close")
    core.store.resume()
    await core.settle()
    assert session.client.take("close")[0].error is None
