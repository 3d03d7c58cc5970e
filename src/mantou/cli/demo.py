"""`mantou demo`: five messages, a restart, and what each subscriber really received."""

import uuid
from contextlib import ExitStack

import click

import mantou
from mantou.cli.messaging import failure

_TOPIC = "users"
_PATIENCE_S = 30
_STORY_WIDTH, _COLUMN_WIDTH = 28, 16


class _Subscriber:
    def __init__(self, url: str, title: str, *, durable: str | None = None) -> None:
        self.title = title
        self.received: list[str] = []
        self._url = url
        self._durable = durable
        self._presence = ExitStack()
        self._subscription: mantou.Subscription | None = None

    def join(self) -> None:
        connection = self._presence.enter_context(mantou.connect(self._url, client_id=self.title))
        self._subscription = connection.topic(_TOPIC).subscribe(durable=self._durable)

    def leave(self) -> None:
        self._presence.close()
        self._subscription = None

    def collect(self, mark: str) -> str:
        """Take what comes ahead of the mark, and describe it."""
        if self._subscription is None:
            return "(offline)"
        news = []
        for message in self._subscription.messages(_PATIENCE_S):
            message.ack()
            if message.type != "mark":
                news.append(message.text())
            elif message.text() == mark:
                self.received += news
                return ", ".join(news) or "nothing"
        raise mantou.Timeout(f"{self.title} heard nothing for {_PATIENCE_S} s.")


@click.command("demo")
def command() -> None:
    """Watch a durable subscriber catch up, on a temporary broker. Nothing needs to be running.

    Five messages go to a topic while subscribers come and go, and the broker restarts. The table
    shows what each of them received.

    \b
    Example:
      mantou demo
    """
    from mantou.testing import Broker

    with Broker() as broker, ExitStack() as stack:
        non_durable = _Subscriber(broker.url, "C1 non-durable")
        durable = _Subscriber(broker.url, "C1 durable", durable="sync")
        other = _Subscriber(broker.url, "C2 non-durable")
        everyone = [non_durable, durable, other]
        for subscriber in everyone:
            stack.callback(subscriber.leave)
        click.echo(f"Five messages go to topic://{_TOPIC}, on a temporary broker at {broker.url}.")
        click.echo("C1 runs twice: as a non-durable subscriber, and as a durable one.\n")
        _row("", [subscriber.title for subscriber in everyone], bold=True)
        try:
            _publish(broker.url, "1", "Nobody is there.", everyone)
            non_durable.join()
            durable.join()
            _publish(broker.url, "2", "C1 joins.", everyone)
            other.join()
            _publish(broker.url, "3", "C2 joins.", everyone)
            non_durable.leave()
            durable.leave()
            _publish(broker.url, "4", "C1 leaves.", everyone)
            other.leave()
            broker.restart()
            other.join()
            _row("The broker restarts.", [])
            non_durable.join()
            durable.join()
            _publish(broker.url, "5", "C1 returns.", everyone)
        except mantou.MantouError as error:
            raise failure(error) from None
        click.echo()
        _row("Received in all", [", ".join(each.received) for each in everyone], bold=True)
        if kept := [body for body in durable.received if body not in non_durable.received]:
            click.echo(
                f"\nThe broker kept message {', '.join(kept)} on disk for the durable subscriber "
                "while it was offline."
            )


def _publish(url: str, body: str, event: str, everyone: list[_Subscriber]) -> None:
    # Whoever has seen the mark behind a message has had its chance to see the message.
    mark = uuid.uuid4().hex
    with mantou.connect(url) as connection:
        connection.topic(_TOPIC).send_many([body, mantou.Draft(mark, type="mark")])
    _row(f"{event:<17}Send {body}.", [subscriber.collect(mark) for subscriber in everyone])


def _row(story: str, cells: list[str], *, bold: bool = False) -> None:
    line = story.ljust(_STORY_WIDTH) + "".join(cell.ljust(_COLUMN_WIDTH) for cell in cells)
    click.secho(line.rstrip(), bold=bold or None)
