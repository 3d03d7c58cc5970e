"""`jolokia-access.xml` decides what Jolokia answers."""

from contextlib import ExitStack

import pytest

from mantou.testing import Broker
from tests.admin.web import Web
from tests.config.files import write

BROKER = "org.apache.activemq:type=Broker,brokerName=localhost"
QUEUE = f"{BROKER},destinationType=Queue,destinationName=q"
QUEUES = "org.apache.activemq:type=Broker,brokerName=*,destinationType=*,destinationName=*"
CALLS = {
    "version": {"type": "version"},
    "list": {"type": "list"},
    "search": {"type": "search", "mbean": "*:*"},
    "size": {"type": "read", "mbean": QUEUE, "attribute": "QueueSize"},
    "sizes": {"type": "read", "mbean": QUEUES, "attribute": "QueueSize"},
    "everything": {"type": "read", "mbean": QUEUE},
    "name": {"type": "read", "mbean": BROKER, "attribute": "BrokerName"},
    "browse": {"type": "exec", "mbean": QUEUE, "operation": "browse()"},
    "purge": {"type": "exec", "mbean": QUEUE, "operation": "purge"},
    "purge()": {"type": "EXEC", "mbean": QUEUE, "operation": "purge()"},
}
ALL = set(CALLS)
READS, PURGES = {"size", "sizes", "everything", "name"}, {"purge", "purge()"}
READ_ONLY = "<commands><command>read</command></commands>"


@pytest.fixture
def under(tmp_path):
    with ExitStack() as stack:

        def start(policy):
            file = write(tmp_path, jolokia_access_xml=f"<restrict>{policy}</restrict>")
            web = Web(stack.enter_context(Broker(config=file)).http_url)
            web.send("/queues/q", "kept")
            return web

        yield start


def entry(section, name, **listed):
    inside = "".join(f"<{tag}>{text}</{tag}>" for tag, text in listed.items())
    return f"<{section}><mbean><name>{name}</name>{inside}</mbean></{section}>"


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("", ALL),
        ("<commands/>", set()),
        (READ_ONLY, READS),
        (READ_ONLY + entry("allow", QUEUES, operation="browse*"), READS | {"browse"}),
        ("<commands/>" + entry("mbeans", QUEUE, attribute="Queue*"), {"size", "sizes"}),
        (entry("deny", QUEUES, operation="purge"), ALL - PURGES),
        (entry("deny", QUEUES, operation="purge()"), ALL - PURGES),
        (entry("deny", QUEUES, attribute="QueueSize"), ALL - {"size", "sizes", "everything"}),
        (entry("deny", "org.apache.activemq:*", attribute="*"), ALL - READS),
        (
            entry("deny", "org.apache.activemq:*", attribute="*") + entry("deny", QUEUE),
            ALL - {"name"},
        ),
        (
            entry("deny", 'other:name="a,b"', attribute="*") + entry("deny", BROKER, operation="*"),
            ALL,
        ),
        (
            READ_ONLY
            + entry("allow", "org.apache.activemq:*", operation="*")
            + entry("deny", QUEUES, operation="purge"),
            READS | {"browse"},
        ),
        ("<http><method>get</method></http>", set()),
        ("<remote><host>10.0.0.0/255.0.0.0</host></remote>", set()),
        ("<remote><host>10.0.0.1</host><host>127.0.0.0/8</host></remote>", ALL),
        ("<remote/>", set()),
    ],
)
def test_a_policy_lets_through_just_what_it_allows(under, policy, expected):
    web = under(policy)

    statuses = {name: web.jolokia(call)["status"] for name, call in CALLS.items()}

    assert statuses == {name: 200 if name in expected else 403 for name in CALLS}
    assert web.bodies("/queues/q") == ([] if expected & PURGES else ["kept"])


def test_an_operation_is_not_allowed_for_what_is_written_in_its_signature(under):
    web = under(READ_ONLY + entry("allow", QUEUES, operation="*rowse*"))

    assert web.jolokia(CALLS["browse"])["status"] == 200
    assert web.jolokia(CALLS["purge"] | {"operation": "purge(browse)"})["status"] == 403
    assert web.bodies("/queues/q") == ["kept"]


def test_a_read_names_a_bounded_number_of_attributes(under):
    web, call = under(""), {"type": "read", "mbean": QUEUE, "config": {"ignoreErrors": True}}
    names = [f"a{n}" for n in range(1_001)]

    assert len(web.jolokia(call | {"attribute": names[1:]})["value"]) == 1_000
    assert "1,000" in web.jolokia(call | {"attribute": names})["error"]


def test_a_policy_for_post_alone_refuses_get_by_name_and_leaves_the_api_alone(under):
    web = under("<http><method>POST</method></http>" + READ_ONLY)

    answer = web.get(f"/api/jolokia/read/{QUEUE}/QueueSize").json

    assert answer["status"] == 403 and "<http> in jolokia-access.xml" in answer["error"]
    assert [each["status"] for each in web.jolokia([CALLS["size"], CALLS["purge"]])] == [200, 403]
    assert web.api("POST", "/queues/q/purge")["messages"] == 1


@pytest.mark.parametrize(
    ("cors", "headers", "status"),
    [
        ("<strict-checking/>", {}, 403),
        ("<strict-checking/>", {"Origin": "http://anywhere"}, 200),
        ("<strict-checking/>", {"Referer": "http://anywhere/page"}, 200),
        (
            "<strict-checking/><allow-origin>*://*.ops</allow-origin>",
            {"Origin": "http://a.ops"},
            200,
        ),
        (
            "<strict-checking/><allow-origin>*://*.ops</allow-origin>",
            {"Origin": "http://aops"},
            403,
        ),
        ("<allow-origin>http://ops</allow-origin>", {}, 200),
    ],
)
def test_strict_checking_asks_for_an_origin_that_the_policy_lists(under, cors, headers, status):
    web = under(f"<cors>{cors}</cors>")

    assert web.jolokia(CALLS["size"], headers)["status"] == status
    assert web.get("/api/jolokia/version", headers).json["status"] == status


def test_a_filtered_mbean_is_neither_listed_nor_found(under):
    web = under("<filter><mbean>org.apache.*:destinationType=Que*</mbean></filter>")

    for call in ("list", "search"):
        shown = str(web.jolokia(CALLS[call])["value"])
        assert "service=Health" in shown and "destinationName=q" not in shown


def test_ignore_errors_puts_each_failure_in_its_attributes_place(under):
    web = under(entry("deny", QUEUES, attribute="Name"))
    call = {"type": "read", "mbean": QUEUE, "attribute": ["QueueSize", "Missing", "Name"]}

    values = web.jolokia(call | {"config": {"ignoreErrors": True}})["value"]

    assert values["QueueSize"] == 1
    assert values["Missing"] == (
        "ERROR: No such attribute: Missing (class javax.management.AttributeNotFoundException)"
    )
    assert values["Name"].startswith("ERROR: Reading attribute Name is forbidden")
    path = f"/api/jolokia/read/{QUEUE}/QueueSize,Missing,Name"
    assert web.get(f"{path}?ignoreErrors=true").json["value"] == values
    assert (
        web.get(f"{path}?ignoreErrors=false").json["status"] == web.jolokia(call)["status"] == 404
    )
    assert web.get(f"/api/jolokia/read/{QUEUE}/Missing?ignoreErrors=true").json["status"] == 404
