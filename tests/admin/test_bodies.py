"""A body or a property is shown as it was sent."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mantou
from mantou.admin.console import json_text

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.lists(VALUES, max_size=3), st.booleans(), st.sampled_from([None, 0, "\t"]))
def test_json_is_laid_out_as_is_usual(value, escaped, indent):
    text = json.dumps(value, ensure_ascii=escaped, indent=indent)
    assert json_text.indented(text, 10**6) == json.dumps(value, ensure_ascii=escaped, indent=2)


def test_json_that_is_nested_deep_or_has_a_huge_number_does_no_harm():
    assert json_text.indented("[" * 500 + "1," * 10_000 + "1" + "]" * 500, 10**6) is None
    assert json_text.is_json(f"[{'9' * 5_000}]")
    assert not json_text.is_json("[" * 100_000)


@pytest.mark.parametrize(
    ("body", "name", "saved"),
    [
        ('{"a": "é"}', "json", '{"a": "é"}'),
        (b'["\xc3\xa9"]', "json", '["é"]'),
        ("<script>", "txt", "<script>"),
        ({"名前": "é<", "price": mantou.Float(19.99)}, "json", '{"名前": "é<", "price": 19.99}'),
        (b"\0\1", "bin", "\0\1"),
    ],
)
def test_a_download_has_an_extension_and_unescaped_text(web, connect, body, name, saved):
    connect().queue("q").send(body)
    [message] = web.messages("/queues/q")
    reply = web.get(f"/admin/message.jsp?JMSDestination=q&seq={message['seq']}&download=true")
    assert re.fullmatch(rf'attachment; filename=".+\.{name}"', reply.headers["Content-Disposition"])
    assert (reply.text, message["preview"]) == (saved, None if name == "bin" else saved)


def test_bytes_that_are_cut_inside_a_letter_still_have_a_preview(web, connect):
    connect().queue("q").send(b"a" + "é".encode() * 500)
    assert web.messages("/queues/q")[0]["preview"] == "a" + "é" * 149


@pytest.mark.parametrize("number", [19.99, 0.1, 3.4028235e38, 1e-45, -0.0, 16777216.0])
def test_a_java_float_is_shown_as_java_prints_it(web, connect, number):
    connect().queue("q").send(properties={"f": mantou.Float(number), "d": 19.989999771118164})
    assert web.messages("/queues/q")[0]["properties"] == {"f": number, "d": 19.989999771118164}
