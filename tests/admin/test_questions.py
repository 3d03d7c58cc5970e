"""A question says what will happen, and nothing is offered that would then be refused."""

import re
from html import unescape
from pathlib import Path

import pytest

from mantou.testing import Broker
from tests.admin.test_actions import CRM, form_of, notice
from tests.admin.test_backlog_rights import MBEAN, web_as
from tests.admin.test_causes import dead_letters
from tests.admin.test_commands import mantou as command
from tests.admin.web import Web, eventually

DEAD = "JMSDestination=ActiveMQ.DLQ"
RETRY = f"/admin/retryMessage.action?{DEAD}"


def step(reply):
    """A dialog's words, and whether it can be confirmed."""
    html = re.search(r'<form id="step".*?</form>', reply.text, re.DOTALL)[0]
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split()), "<button" in html


def confirm(web, path, **fields):
    return notice(web.post_form(path, form_of(web, path) | fields))


@pytest.mark.parametrize(
    ("action", "asked", "done"),
    [
        ("deleteMessage.action?selector=true&", "This deletes 3 messages", "Deleted 3"),
        ("moveMessage.action?", "Move 3 messages", "Moved 3"),
        ("retryMessage.action?", "This sends 3 messages", "Retried 3"),
        ("copyMessage.action?", "Copy 5 messages", "Copied 5"),
        ("purgeDestination.action?", "This deletes 5 messages", "Deleted 5"),
    ],
)
def test_the_number_in_the_question_is_the_number_in_the_answer(web, connect, action, asked, done):
    dead_letters(connect(), "q", *"abcde")
    connect().queue("ActiveMQ.DLQ").subscribe(prefetch=2)
    eventually(lambda: web.api("GET", "/queues/ActiveMQ.DLQ")["in_flight"], 2)
    question = command(web.url, "purge", "ActiveMQ.DLQ", "--selector", "true", code=2)
    assert "Delete 3 messages from queue://ActiveMQ.DLQ? 2 more are in flight" in question
    path = f"/admin/{action}{DEAD}"
    assert asked in step(web.get(path))[0]
    assert confirm(web, path, destination="q").startswith(done)


def test_a_retry_says_what_it_creates_and_what_it_leaves(web, connect):
    dead_letters(connect(), "gone", "a")
    web.api("DELETE", "/queues/gone")
    web.send("/queues/ActiveMQ.DLQ", "no letter")
    words, _ = step(web.get(RETRY))
    assert "sends 1 message back" in words
    assert "queue://gone no longer exists, and is created again. It leaves 1 message" in words
    assert confirm(web, RETRY).startswith("Retried 1 message. Left 1.")
    assert not step(web.get(RETRY))[1]


def test_a_destination_in_use_is_refused_before_the_question(web, connect):
    web.api("PUT", CRM, topic="t")
    web.send("/topics/t", "kept")
    connect().queue("q").subscribe()
    for query, reason in ("t&JMSDestinationType=topic", "Delete that first"), ("q", "Close them"):
        words, has_button = step(web.get(f"/admin/deleteDestination.action?JMSDestination={query}"))
        assert (reason in words, "loses" in words, has_button) == (True, False, False)
    assert "Delete that first" in command(web.url, "topics", "delete", "t", code=1)


@pytest.mark.parametrize("stale", [{}, {"ticket": "old-1"}])
def test_a_message_that_has_gone_is_not_offered_again(web, stale):
    web.send("/queues/q", "a")
    path = f"/admin/deleteMessage.action?JMSDestination=q&seq={web.messages('/queues/q')[0]['seq']}"
    form = form_of(web, path) | stale
    web.api("POST", "/queues/q/purge")
    words, has_button = step(web.post_form(path, form))
    assert ("is not here" in words, "input" in words, has_button) == (True, False, False)


def test_a_notice_quotes_a_name_with_a_space_at_its_end(web):
    web.api("PUT", "/queues/tw%20")
    sent = web.submit("sendMessage", JMSDestination="tw ", JMSText="a")
    assert notice(sent) == 'Sent 1 message to queue://"tw ".'


def test_repeats_take_a_period_whatever_else_is_scheduled(web):
    status, text = web.refusal("POST", "/queues/q/messages", delay_ms=1, repeat=3)
    assert (status, text.startswith("repeat needs a period")) == (400, True)
    web.send("/queues/q", "a", repeat=3, properties={"AMQ_SCHEDULED_PERIOD": 3_600_000})


class TestWithUsers:
    @pytest.fixture
    def broker(self):
        with Broker(config=Path(__file__).parent / "conf" / "operators.xml") as started:
            yield started

    @pytest.fixture
    def web(self, broker):
        return Web(broker.http_url, "op:op-pw")

    @pytest.fixture
    def root(self, connect):
        return connect(user="root", password="root-pw", client_id="crm")

    def test_a_topic_is_not_deleted_with_the_backlog_of_another(self, broker, web, root):
        root.topic("*.t").subscribe(durable="sync").close()
        root.topic("shop.t").send("kept")
        path = "/admin/deleteDestination.action?JMSDestination=shop.t&JMSDestinationType=topic"
        words, has_button = step(web.get(path))
        assert ("not yours" in words, "crm" in words, has_button) == (True, False, False)
        assert web.refusal("DELETE", "/topics/shop.t")[0] == 403
        call = {"type": "exec", "mbean": MBEAN, "operation": "removeTopic", "arguments": ["shop.t"]}
        assert "not yours" in web.jolokia(call)["error"]
        assert web_as(broker, "root").bodies(CRM) == ["kept"]
        web_as(broker, "root").api("POST", f"{CRM}/seek", to="end")
        web.api("DELETE", "/topics/shop.t")

    def test_a_retry_is_offered_for_the_letters_that_may_go_back(self, web, root):
        page = f"/admin/browse.jsp?{DEAD}"
        dead_letters(root, "secret", "a", "b")
        eventually(lambda: web.pending("/queues/ActiveMQ.DLQ"), 2)
        assert "retryMessage" not in web.get(page).text + web.get(f"{page}&selector=true").text
        dead_letters(root, "shop.q", "c")
        eventually(lambda: "Retry all" in web.get(page).text, True)
        assert re.search("sends 1 message back.* It leaves 2 messages", step(web.get(RETRY))[0])
        assert confirm(web, RETRY).startswith("Retried 1 message. Left 2.")

    def test_a_retry_creates_a_queue_only_with_the_admin_right(self, broker, web, root):
        dead_letters(root, "drop.q", "a")
        web_as(broker, "root").api("DELETE", "/queues/drop.q")
        assert "retryMessage" not in web.get(f"/admin/browse.jsp?{DEAD}").text
        assert "admin right" in web.api("POST", "/queues/ActiveMQ.DLQ/retry")["reason"]

    def test_no_link_leads_to_a_refusal(self, web, root):
        dead_letters(root, "secret", "a")
        dead_letters(root, "shop.gone", "b")
        web.api("DELETE", "/queues/shop.gone")
        root.topic("shop.t").subscribe(durable="sync")
        root.queue("shop.later").send("c", delay=3600)
        seen, ahead = set(), {"/admin/index.jsp"}
        while ahead:
            seen.add(path := ahead.pop())
            reply = web.get(path)
            assert reply.status == 200, path
            links = map(unescape, re.findall('href="(/admin/[^"]*)"', reply.text))
            ahead |= {link for link in links if not re.search("sort=|list=.", link)} - seen
        assert sum("message.jsp" in path for path in seen) >= 3

    def test_a_move_to_a_forwarded_name_creates_no_queue_of_it(self, broker, web):
        web.send("/queues/shop.q", "a")
        url = broker.http_url.replace("//", "//op:op-pw@")
        told = command(url, "move", "shop.q", "shop.router")
        assert told == "Moved 1 message to queue://shop.router.\n"
        assert web.bodies("/queues/shop.out") == ["a"]
