"""The command: measure, then write the table and the charts."""

import resource
import signal
import time
from pathlib import Path

import click
import pytest

from benchmarks import machine, report, tables, workloads
from benchmarks.brokers import BROKERS
from benchmarks.results import Recorder, Results
from benchmarks.trial import scratch_folder

# They keep a destination in memory for each retained message, so a million are left out.
_JAVA_MQTT = ["mqtt", "mqtt-idle", "mqtt-retained-1000", "mqtt-retained-10000"]
# What is measured when nothing is chosen.
FULL_PLAN = {
    "floor": ["lone-sends"],
    "mantou": ["start-up", "lone-sends", "jms", "stomp", "mqtt", "amqp", "latency", "growth"],
    "mantou-pure": ["start-up", "jms"],
    "activemq-5": ["start-up", "lone-sends", "jms", "stomp", "latency"],
    "activemq-6": ["start-up", "lone-sends", "jms", "stomp", "amqp", "latency", *_JAVA_MQTT],
    "artemis": ["jms", "stomp", "amqp", *_JAVA_MQTT],
    "rabbitmq": ["stomp"],
    "mosquitto": ["mqtt", "mqtt-idle", "mqtt-retained"],
    "mantou-postgresql": ["database"],
    "activemq-postgresql": ["database"],
}


def _names_among(known):
    def split(context, parameter, text):
        names = text.split(",") if text else []
        for name in names:
            if name not in known:
                raise click.BadParameter(f"{name!r} is not one of {', '.join(known)}.")
        return names

    return split


@click.command()
@click.option(
    "-b",
    "--brokers",
    callback=_names_among(BROKERS),
    help=f"Some of {', '.join(BROKERS)}, separated by commas.",
)
@click.option(
    "-w",
    "--workloads",
    "chosen",
    callback=_names_among([*workloads.GROUPS, *workloads.ALL]),
    help=f"Workloads, or some of the groups {', '.join(workloads.GROUPS)}.",
)
@click.option(
    "-r",
    "--rounds",
    type=click.IntRange(min=0),
    default=3,
    show_default=True,
    help="How often each broker takes its turn. 0 only writes the report again.",
)
@click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(min=1),
    default=300,
    show_default=True,
    help="Seconds after which a workload, or a step of one, counts as failed.",
)
@click.option(
    "--results",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).with_name("results"),
    help="Where results gather. The report covers every run in this folder.",
)
@click.option(
    "--update",
    "page",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also put the tables and charts into this Markdown page, between its markers.",
)
def main(brokers, chosen, rounds, timeout_s, folder, page):
    """Measure Mantou beside other brokers."""
    if page:
        report.check_page(page)
    # So that a run that is told to end takes its brokers with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    plan = _plan(brokers, workloads.expand(chosen))
    recorder = Recorder(folder)
    complete = True
    for number in range(rounds):
        with scratch_folder() as scratch:
            recorder.record("disk", {"workload": "sync", "ms": machine.bare_sync_ms(scratch)})
        # The order alternates, so that a machine that drifts favours nobody.
        for broker, names in reversed(plan) if number % 2 else plan:
            complete &= _take_turn(recorder, broker, names, timeout_s)
    results = Results(folder)
    if not results.machines:
        raise click.ClickException(f"{folder} holds no results yet: run at least one round.")
    click.echo(report.write(results, folder))
    if page:
        report.update(results, page)
    if not complete:
        raise click.ClickException("Some measurements failed or were left out: see above.")


def _plan(brokers, chosen):
    """Pairs of a broker and its workloads. What is left open is filled in from the full plan."""
    if brokers and chosen:
        return [(name, chosen) for name in brokers]
    plan = [(name, workloads.expand(FULL_PLAN[name])) for name in brokers or FULL_PLAN]
    if chosen:
        return [(name, [each for each in usual if each in chosen]) for name, usual in plan]
    return plan


def _take_turn(recorder, broker, names, timeout_s):
    complete = True
    start = time.monotonic()
    try:
        for result in workloads.measure(broker, names, timeout_s):
            recorder.record(broker, result)
            complete &= "error" not in result
            figures = result.get("error") or ", ".join(
                f"{key} {tables.number(value)}"
                for key, value in result.items()
                if isinstance(value, float)
            )
            seconds = time.monotonic() - start
            click.echo(f"{seconds:4.0f} s  {broker}  {result['workload']}: {figures}", err=True)
    except (pytest.skip.Exception, AssertionError) as obstacle:
        click.echo(f"{broker} is left out: {obstacle}", err=True)
        return False
    return complete


main()
