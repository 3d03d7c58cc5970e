"""Dead letters that died of one cause are one group, and no others are."""

import re

import pytest

from mantou.admin import causes
from mantou.core.destinations.dead_letter_headers import CAUSE
from mantou.core.model.address import queue
from mantou.core.model.content import Body, BodyKind, Content


def grouped(*texts):
    grouping, body = causes.Grouping(), Body(BodyKind.TEXT, "")
    letters = [Content(destination=queue("q"), body=body, properties={CAUSE: it}) for it in texts]
    for letter in letters:
        grouping.add(letter)
    for group in grouping.ranked():
        assert sum(causes.is_in(group.group, letter) for letter in letters) == group.messages
    return {group.cause: group.messages for group in grouping.ranked()}


def dead_letters(connection, name, *reasons):
    source = connection.queue(name)
    source.send_many(reasons)
    with source.subscribe() as subscription:
        for reason in reasons:
            subscription.receive(30).reject(reason)


@pytest.mark.parametrize(
    "texts",
    [
        ("ORA-00001", "ORA-12541", "订单123不存在", "数据库5连接超时"),
        ("HTTP 404", "HTTP 503", "HTTP/1.1 404", "HTTP/1.1 503"),
        ("HTTP Error 404: no", "HTTP Error 503: no"),
        ("SQLState 23505", "SQLState 08006", "SQLSTATE[42P01]", "SQLSTATE[40P01]"),
        ("got status_code=429.", "got status_code=400."),
        ("OSError: [Errno 111]", "OSError: [Errno 2]"),
        ("401 Client Error: for", "429 Client Error: for"),
        ("失败, 错误码5001", "失败, 错误码4001"),
    ],
)
def test_codes_tell_causes_apart(texts):
    assert grouped(*texts) == dict.fromkeys(texts, 1)


@pytest.mark.parametrize(
    "text",
    [
        "order … not found",
        "订单…不存在",
        "ORA-00001: order … exists",
        "HTTP 503 for /orders/…",
        "KeyError: …",
        "no such zip code …",
    ],
)
@pytest.mark.parametrize("form", ["{}", "ORD-{:05}", "3f2a{:04x}-beef-4c1d"])
def test_numbers_and_ids_do_not(text, form):
    assert grouped(*(text.replace("…", form.format(n)) for n in range(600))) == {text: 600}


def test_a_few_texts_that_recur_are_told_apart_by_any_code():
    assert grouped(*["PAY-4001"] * 3, "PAY-5003") == {"PAY-4001": 3, "PAY-5003": 1}


def test_every_group_can_be_reached(web, connect):
    dead_letters(connect(), "q", *(f"HTTP {code}" for code in range(400, 412)))
    first = web.get("/admin/browse.jsp?JMSDestination=ActiveMQ.DLQ").text
    link = re.search('href="([^"]*)">Show 2 more groups', first)[1].replace("&amp;", "&")
    assert [page.count("Retry group") for page in (first, web.get(link).text)] == [10, 12]
