"""The blocking client, exported as `mantou`. Any thread may use any of its objects."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ssl import SSLContext
from types import EllipsisType
from typing import Self, Unpack

from mantou.client import closing, inquiries, replies
from mantou.client.addresses import Addressed, to_address
from mantou.client.consumer import Consumer
from mantou.client.delivery import Delivery, Verdict
from mantou.client.drafts import Body, Draft, SendOptions, check_batch
from mantou.client.listener import check_handler, listen
from mantou.client.loop import Loop
from mantou.client.received import Received
from mantou.client.runtime import Duration
from mantou.client.sending import Batch, send
from mantou.client.session import ReconnectingSession
from mantou.client.subscribing import SubscribeOptions, durable_key
from mantou.client.threads import Driver, Threads
from mantou.client.transaction import Transaction
from mantou.client.url import DEFAULT_URL
from mantou.core.model.address import Address, Kind


def connect(
    url: str = DEFAULT_URL,
    *,
    client_id: str | None = None,
    user: str | None = None,
    password: str | None = None,
    ssl_context: SSLContext | None = None,
    timeout: Duration | EllipsisType | None = ...,
) -> "Connection":
    """Connect to `tcp://host:port`, `ssl://host:port` or `failover:(url,url)`.

    Unshared durable subscriptions need a `client_id`. A connection that is lost is made again. By
    default a call waits 30 s for a broker that is away. `timeout` bounds every wait, and None
    bounds none.
    """
    threads = Threads()
    session = ReconnectingSession(threads, url, client_id, user, password, ssl_context, timeout)
    threads.run(session.open())
    return Connection(session, threads)


class Connection:
    """Made by `connect`. Use it in a `with` block, or call `close`."""

    def __init__(self, session: ReconnectingSession, threads: Driver) -> None:
        self._session = session
        self._threads = threads
        self._replies = replies.Replies(session)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.run(closing.close(self._session, None, ends_block=True))

    @property
    def connected(self) -> bool:
        """False while it is reconnecting, and once it has ended."""
        return self._session.link is not None

    def queue(self, name: str) -> "Queue":
        """A queue gives each message to one of its subscribers."""
        return Queue(self, to_address(name, Kind.QUEUE))

    def topic(self, name: str) -> "Topic":
        """A topic gives each message to all of its subscribers."""
        return Topic(self, to_address(name, Kind.TOPIC))

    def destination(self, name: str) -> "Queue | Topic":
        """The queue or topic written as `queue://name` or `topic://name`."""
        address = to_address(name)
        return Queue(self, address) if address.is_queue else Topic(self, address)

    def temporary_queue(self) -> "Queue":
        """A new queue that only this connection can read, and that ends with it."""
        return Queue(self, self._threads.run(self._session.create_temporary_queue()))

    def describe(self, durable: str, *, shared: bool = False) -> inquiries.Durable | None:
        """A durable subscription of this client ID, or a `shared` one. None if there is none."""
        return self._threads.run(inquiries.describe(self._session, durable_key(durable, shared)))

    def unsubscribe(self, durable: str, *, shared: bool = False) -> None:
        """Delete such a subscription, and its backlog. Close all its consumers first."""
        self._threads.run(self._session.unsubscribe(durable_key(durable, shared)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """This thread's sends and acks in the block take effect together, unless it raises."""
        transaction = Transaction(self._session)
        self._threads.run(transaction.begin())
        try:
            with transaction.current():
                yield
            self._threads.run(transaction.commit())
        except BaseException as error:
            self._threads.do(transaction.roll_back, error)
            raise

    def close(self, timeout: Duration | None = None) -> None:
        """Let handlers and loops finish their messages, for at most `timeout`. The rest go back."""
        self._threads.run_unless_interrupting(closing.close(self._session, timeout))


class Destination(Addressed):
    """A queue or a topic. The broker creates it on first use."""

    def __init__(self, connection: Connection, address: Address) -> None:
        super().__init__(address)
        self._session = connection._session
        self._threads = connection._threads
        self._replies = connection._replies

    def send(self, body: Body = None, **options: Unpack[SendOptions]) -> str:
        """Send a str, bytes, a dict or `json=`. Returns its ID once the broker has confirmed it."""
        return self._threads.run(send(self._session, self._address, body, options))

    def send_many(self, bodies: Iterable[Body | Draft], **options: Unpack[SendOptions]) -> int:
        """Send in order, without waiting in between. Returns the count once all are confirmed."""
        check_batch(bodies)
        run = self._threads.run
        batch = Batch(self._session, self._address, options)
        try:
            with batch.span:
                try:
                    for body in bodies:
                        if not run(batch.add(body)):
                            break
                except Exception:
                    run(batch.finish())
                    raise
                return run(batch.finish())
        finally:
            self._threads.do(batch.abandon)

    def request(
        self,
        body: Body = None,
        *,
        timeout: Duration | None = replies.DEFAULT_TIMEOUT_S,
        **options: Unpack[SendOptions],
    ) -> "Message":
        """Send, and return the reply, which needs no `ack`. Raises Timeout."""
        reply = self._threads.run(self._replies.request(self._address, body, timeout, options))
        return Message(reply, self._threads)

    def _open(self, consumer: Consumer) -> "Subscription":
        self._threads.run(consumer.open())
        return Subscription(consumer, self._threads)


class Queue(Destination):
    def subscribe(
        self, *, exclusive: bool = False, **options: Unpack[SubscribeOptions]
    ) -> "Subscription":
        """Start receiving. An `exclusive` subscriber gets every message while it is the first."""
        return self._open(Consumer(self._session, self._address, exclusive=exclusive, **options))

    def exists(self) -> bool:
        """Whether the broker has it. Asking does not create it."""
        return self._threads.run(inquiries.exists(self._session, self._address))

    def browse(self, *, selector: str | None = None) -> Iterator["Message"]:
        """Yield the messages that are waiting, and leave them there."""
        consumer = Consumer(self._session, self._address, selector=selector, browser=True)
        try:
            self._threads.run(consumer.open())
            while (delivery := self._threads.run(consumer.browse())) is not None:
                yield Message(delivery, self._threads)
        finally:
            self._threads.soon(consumer.remove)


class Topic(Destination):
    def subscribe(
        self,
        *,
        durable: str | None = None,
        shared: bool | str = False,
        exclusive: bool = False,
        no_local: bool = False,
        replace: bool = True,
        **options: Unpack[SubscribeOptions],
    ) -> "Subscription":
        """Start receiving. With a `durable` name, the broker keeps messages while you are away.

        With `shared=True` too, all who give that name share its messages, as they would a queue's.
        `shared="NAME"` alone is such a subscription that ends with its last member.

        A name that has another topic or selector starts afresh. It raises instead with
        `replace=False`, or if it is shared and has members or a backlog.
        """
        return self._open(
            Consumer(
                self._session,
                self._address,
                durable=durable,
                shared=shared,
                exclusive=exclusive,
                no_local=no_local,
                replace=replace,
                **options,
            )
        )


class Subscription:
    """Iterate over it, call `receive`, or `listen`."""

    def __init__(self, consumer: Consumer, threads: Driver) -> None:
        self._consumer = consumer
        self._threads = threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.do(self._consumer.lifetime.end_own_loops)
        self.close()

    def __del__(self) -> None:
        self._consumer.lifetime.drop()

    def __iter__(self) -> Iterator["Message"]:
        return self.messages()

    def messages(self, timeout: Duration | None = None) -> Iterator["Message"]:
        """Yield messages until none has come for `timeout`, or the subscription is closed."""
        loop = Loop(self._consumer, timeout)
        try:
            while (delivery := self._threads.run(loop.next())) is not None:
                yield Message(delivery, self._threads)
        finally:
            loop.leave()

    def receive(self, timeout: Duration | None = None) -> "Message | None":
        """The next message, or None if none comes within `timeout`."""
        delivery = self._threads.run(self._consumer.receive(timeout))
        return None if delivery is None else Message(delivery, self._threads)

    def listen(self, handler: Callable[["Message"], object], *, concurrency: int = 1) -> Self:
        """Call `handler` on so many threads: `ack` when it returns, `nack` when it raises."""
        check_handler(handler)
        if inspect.iscoroutinefunction(handler):
            raise TypeError("The handler must be a plain function. mantou.aio takes async ones.")
        self._threads.do(
            listen, self._consumer, lambda each: handler(Message(each, self._threads)), concurrency
        )
        return self

    def wait(self, timeout: Duration | None = None) -> bool:
        """True once it is closed, False at the timeout. Raises whatever else ended it."""
        return self._threads.run(self._consumer.lifetime.wait(timeout))

    def close(self, timeout: Duration | None = None) -> None:
        """Stop receiving. A durable subscription goes on collecting messages on the broker."""
        self._threads.run_unless_interrupting(self._consumer.close(timeout))


class Message(Received):
    """A received message. It is delivered again unless it is acknowledged or rejected."""

    def __init__(self, delivery: Delivery, threads: Driver) -> None:
        super().__init__(delivery)
        self._threads = threads

    def ack(self) -> None:
        """It has been dealt with."""
        self._settle(Verdict.ACK, "")

    def nack(self, reason: str = "", *, delay: Duration | None = None) -> None:
        """It failed: deliver it again, or reject it if that was its last chance.

        With a `delay` the broker holds it that long, and other messages go first.
        """
        self._settle(Verdict.NACK, reason, delay)

    def reject(self, reason: str = "The subscriber rejected it.") -> None:
        """It can never succeed: move it to the dead-letter queue."""
        self._settle(Verdict.REJECT, reason)

    def reply(self, body: Body = None, **options: Unpack[SendOptions]) -> str:
        """Send to its `reply_to`, with its correlation ID."""
        return self._threads.run(replies.reply(self._delivery, body, options))

    def _settle(self, verdict: Verdict, reason: str, delay: Duration | None = None) -> None:
        self._threads.do(self._delivery.consumer.settle, self._delivery, verdict, reason, delay)


def put_back(message: Message) -> None:
    """For a command whose output failed: the message is next again, and is not counted."""
    message._threads.do(message._delivery.consumer.put_back, message._delivery)
