"""A cron expression gets a warning if ActiveMQ's own parser gives it other times."""

import time
from itertools import accumulate, product
from pathlib import Path

import pytest

from mantou.core.model import cron
from mantou.core.model.address import queue
from tests.support.java import DEBIAN_JARS, client_jars, compile_java

START_MS = 1_798_761_540_000  # the last minute of 2026
FIRINGS = 60
ALIKE = [
    "* * * * *",
    "*/15 9-17 * * 1-5",
    "*/7 */5 * * *",
    "0-30/10 0 1,15 * ?",
    "0 0 31 * *",
    "0 0 28-31 * *",
    "0 0 2-30/2 * *",
    "30 6 * 1,7 0",
    "0 0 * * 0-7",
    "0 0 * * */2",
]
DIFFERENT = {
    "0/15 * * * *": "the minute '0/15'",
    "5-55/10 * * * *": "the minute '5-55/10'",
    "0 1,2-8/2 * * *": "the hour",
    "0 0 */2 * *": "the day",
    "0 0 1 */3 *": "the month",
    "0 0 13 * 5": "either of its day and weekday",
    "0 0 1-31 * 5": "either of its day and weekday",
    "0 0 * * 7": "Write 0",
    "0 0 * * 5-7": "Write 0",
    "0 0 1,30 * *": "a day that a month lacks",
    "0 0 29 2 *": "a day that a month lacks",
}


@pytest.fixture
def set_zone():
    def set_to(zone):
        patch.setenv("TZ", zone)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield set_to
    time.tzset()


@pytest.fixture
def differing(set_zone, tmp_path):
    set_zone("UTC0")
    jars = [*client_jars(), DEBIAN_JARS / "activemq-broker.jar"]
    program = compile_java(Path(__file__).with_name("CronTimes.java"), jars=jars)

    def those_of(expressions):
        asked = tmp_path / "expressions"
        asked.write_text("".join(f"{START_MS} {FIRINGS} {each}\n" for each in expressions))
        answers = zip(expressions, program.run("CronTimes", asked, "UTC"), strict=True)
        return {each for each, line in answers if list(map(int, line.split())) != ours(each)}

    return those_of


def ours(expression):
    times = accumulate(range(FIRINGS), lambda at, _: cron.next_ms(expression, at), initial=START_MS)
    return list(times)[1:]


def test_the_warning_names_what_differs_from_activemq(differing):
    assert differing([*ALIKE, *DIFFERENT]) == set(DIFFERENT)
    assert [cron.warning(expression) for expression in ALIKE] == [None] * len(ALIKE)
    for expression, words in DIFFERENT.items():
        assert words in cron.warning(expression)


def test_no_mix_of_days_months_and_weekdays_differs_without_a_warning(differing):
    days = ("*", "1", "28", "1,29", "2,31", "15,30", "1-31", "*/1", "*/5", "5-30/5", "25-31")
    months = ("*", "1", "2-4", "3,5", "*/1", "2-12/2", "1-11")
    weekdays = ("*", "0", "1-5", "0-6", "1-7", "0,7", "*/3")
    expressions = [f"30 6 {' '.join(fields)}" for fields in product(days, months, weekdays)]
    assert differing([each for each in expressions if not cron.warning(each)]) == set()


@pytest.mark.parametrize("expression", ["0 9 * * MON-FRI", "0 0 L * *", "0 0 * * 5#2"])
def test_what_activemq_refuses_needs_no_warning(expression):
    assert cron.next_ms(expression, START_MS) > START_MS
    assert cron.warning(expression) is None


def test_the_hour_that_comes_twice_has_no_burst_of_firings(set_zone):
    set_zone("CET-1CEST,M3.5.0,M10.5.0/3")
    second_two_oclock_ms = 1_824_944_400_000  # 2027-10-31 01:00 UTC
    half_hour_ms = 30 * 60_000
    for after_ms in (second_two_oclock_ms, second_two_oclock_ms + half_hour_ms):
        assert cron.next_ms("*/30 * * * *", after_ms) == after_ms + half_hour_ms


async def test_the_log_warns_once_of_each_expression_that_differs(core, caplog):
    for expression in ("0/15 * * * *", "*/15 * * * *", "0/15 * * * *"):
        await core.connect().send(queue("ticks"), "tick", properties={cron.CRON: expression})
    [line] = [record.getMessage() for record in caplog.records if "cron" in record.getMessage()]
    assert "'0/15 * * * *'" in line and "queue://ticks" in line
    assert core.broker.scheduler.queue.count == 3
