"""An operator lists, reads and clears retained messages."""

import html
import json
import re
from pathlib import Path
from urllib.parse import urlencode

import pytest

from mantou.testing import Broker
from tests.admin.test_backlog_rights import by_api, by_command, web_as
from tests.admin.test_commands import mantou
from tests.admin.web import HOSTILE, segment
from tests.store.mqtt_state import Mqtt

RETAIN = {"properties": {"ActiveMQ.Retain": True}}
SITES = sorted(f"site.{number}.{'x' * 200}" for number in range(300))  # several leaves of the index


@pytest.fixture
def sender(broker):
    with Mqtt(broker) as client:
        yield client


def retain(sender, *topics):
    for topic in topics:
        sender.send(sender.writer.publish(topic, topic[:8], retain=True))
    sender.publish("flush", "", retain=True)


def listed(web, **query):
    page = web.api("GET", f"/retained?{urlencode(query)}")
    return [each["topic"] for each in page["items"]], page["next"]


def test_pages_give_each_matching_topic_once_and_in_order(web, sender):
    retain(sender, "other", "site", "sitemap", *(name.replace(".", "/") for name in SITES))
    for pattern, expected in {
        ">": ["other", "site", *SITES, "sitemap"],
        "site.>": ["site", *SITES],
        "site.*.*": SITES,
        "site": ["site"],
    }.items():
        found, after = listed(web, topic=pattern, limit=70)
        while after is not None:
            more, after = listed(web, topic=pattern, limit=70, after=after)
            found += more
        assert found == expected
        assert web.api("GET", f"/retained/count?topic={pattern}")["messages"] == len(expected)
    first = web.get("/admin/retained.jsp?search=site/%2B/%23&names=mqtt").text
    following = html.unescape(re.search(r'href="([^"]+)">Next', first)[1])
    assert SITES[50].replace(".", "/") in web.get(following).text
    rows = json.loads(mantou(web.url, "retained", "--json", "--after", SITES[-2]))
    assert [row["topic"] for row in rows] == [SITES[-1], "sitemap"]
    assert "There are more" in mantou(web.url, "retained", "--limit", "2")


def test_one_is_shown_whatever_its_protocol_and_its_text_stays_text(web, sender):
    odd = HOSTILE.replace("#", ",")
    sender.publish(odd, HOSTILE + "\x1b[2J", retain=True, user=[("unit", "bar")])
    web.send("/topics/weather", "sunny", **RETAIN)

    first, second = web.api("GET", "/retained")["items"]

    assert (first["mqtt_topic"], second["message"]["body"]) == (odd, "sunny")
    path = f"/topics/{segment(first['topic'])}/retained"
    assert web.api("GET", path)["properties"]["unit"] == "bar"
    assert web.get(f"/api/v1{path}/body").text == HOSTILE + "\x1b[2J"
    query = urlencode({"JMSDestination": first["topic"]})
    for page in "retained.jsp", f"retainedMessage.jsp?{query}", f"clearRetained.action?{query}":
        text = web.get(f"/admin/{page}").text
        assert "&lt;img src=x" in text
        assert "<img src=x" not in text
    assert web.get("/admin/retainedMessage.jsp?JMSDestination=weather&download").body == b"sunny"
    assert "\x1b" not in mantou(web.url, "retained")
    assert mantou(web.url, "retained", "show", "--mqtt", odd).startswith(HOSTILE)
    assert mantou(web.url, "retained", "show", "topic://weather") == "sunny"
    assert web.refusal("GET", "/topics/none/retained") == (
        404,
        "'topic://none' has no retained message.",
    )


def test_their_count_and_size_are_figures(web, sender):
    retain(sender, "a", "b", "a")
    size = sum(each["size_bytes"] for each in web.api("GET", "/retained")["items"])
    figures = web.metrics()
    assert (figures["mantou_retained_messages",], figures["mantou_retained_bytes",]) == (2, size)
    assert re.search(r"Retained +2 messages", mantou(web.url, "status"))
    [holder] = web.api("GET", "/holders")
    assert (holder["kind"], holder["held_bytes"]) == ("retained", size)
    assert 'href="/admin/retained.jsp"' in web.get("/admin/index.jsp").text


def test_a_clearing_lasts_tells_nobody_and_spares_what_came_after_its_count(broker, web, sender):
    retain(sender, "other", *(name.replace(".", "/") for name in SITES))
    through = web.api("GET", "/retained/count?topic=site.>")["through"]
    retain(sender, "site/new", SITES[0].replace(".", "/"))
    sender.subscribe("#", 32)

    cleared = web.api("POST", "/retained/clear", topic="site.>", through=through)

    assert cleared["messages"] == len(SITES) - 1
    sender.publish("end", "end")
    assert sender.take(1) == [("end", b"end")]
    broker.restart()
    assert listed(web) == (["other", SITES[0], "site.new"], None)
    assert "only with --mqtt" in mantou(web.url, "retained", "clear", "site/+", "--yes")
    assert "add --yes" in mantou(web.url, "retained", "clear", "--mqtt", "site/+", code=2)
    assert "Cleared 1 " in mantou(web.url, "retained", "clear", "--mqtt", "site/+", "--yes")
    assert web.submit("clearRetained", JMSDestination="other").status == 303
    assert listed(web) == ([SITES[0]], None)


@pytest.mark.parametrize("topic", ["", "a,b"])
def test_a_clearing_needs_one_name(web, topic):
    status, message = web.refusal("POST", "/retained/clear", topic=topic)
    assert (status, "Give one name" in message) == (400, True)


def test_a_name_takes_any_right_a_body_takes_read_and_a_clearing_admin():
    def who(attempt):
        return [user for user in ("nobody", "reader", "topics", "root") if attempt(broker, user)]

    with Broker(config=Path(__file__).parent / "conf" / "shared.xml") as broker:
        for name in "secret", "shop.a", "shop.b", "top":
            web_as(broker, "root").send(f"/topics/{name}", name, **RETAIN)

        assert listed(web_as(broker, "nobody")) == ([], None)
        assert listed(web_as(broker, "reader"), limit=1) == (["shop.a"], "shop.a")
        assert listed(web_as(broker, "reader"), limit=2) == (["shop.a", "shop.b"], None)
        assert ("mantou_retained_messages",) not in web_as(broker, "reader").metrics()
        assert who(by_api("GET", "/topics/shop.a/retained")) == ["reader", "topics", "root"]
        assert who(by_api("GET", "/topics/secret/retained/body")) == ["root"]
        assert who(by_api("GET", "/retained/count")) == ["root"]
        assert who(by_command("retained", "clear", "shop.>", "--yes")) == ["topics", "root"]
        assert listed(web_as(broker, "root")) == (["secret", "top"], None)
        assert who(by_api("POST", "/retained/clear", topic=">")) == ["root"]
