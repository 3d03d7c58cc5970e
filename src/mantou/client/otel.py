"""OpenTelemetry spans, by its semantic conventions for messaging."""

from collections.abc import Mapping
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, SpanKind, StatusCode

from mantou.client.delivery import Delivery, Verdict
from mantou.client.drafts import SendOptions
from mantou.client.session import ReconnectingSession
from mantou.client.spans import Span, Tracer
from mantou.core.model.address import Address
from mantou.core.model.settings import Limits
from mantou.wire.openwire import commands
from mantou.wire.openwire.mapping import read_properties

# A JMS property's name cannot have a dash. This is how OpenTelemetry's Java agent writes one.
_DASH = "__dash__"
_LIMITS = Limits()


def active_tracer() -> Tracer | None:
    provider = trace.get_tracer_provider()
    is_unset = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_unset else _tracer_of(provider)


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> Tracer:
    return _Tracer(provider.get_tracer("mantou", version("mantou")))


class _Tracer(Tracer):
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def send(self, session: ReconnectingSession, address: Address) -> Span:
        return _Send(self._start("send", SpanKind.PRODUCER, session, address, {}))

    def process(self, delivery: Delivery) -> Span:
        # The sender's span is the parent, so that one trace shows the message's whole way.
        ambient = trace.get_current_span().get_span_context()
        origin = _context_in(read_properties(delivery.message.marshalled_properties, _LIMITS))
        span = self._start_for(delivery, "process", SpanKind.CONSUMER, origin, context=origin)
        if ambient.is_valid and ambient != trace.get_current_span(origin).get_span_context():
            span.add_link(ambient)
        return _Process(span, origin, delivery)

    def received(self, delivery: Delivery, since_ns: int) -> None:
        origin = _context_in(read_properties(delivery.message.marshalled_properties, _LIMITS))
        self._start_for(delivery, "receive", SpanKind.CLIENT, origin, start_time=since_ns).end()

    def _start_for(
        self,
        delivery: Delivery,
        operation: str,
        kind: SpanKind,
        origin: context.Context,
        **more: Any,
    ) -> trace.Span:
        consumer, sender = delivery.consumer, trace.get_current_span(origin).get_span_context()
        attributes = _identity(delivery.message)
        address = delivery.message.destination
        if consumer.subscription is not None and not address.is_queue:
            attributes["messaging.destination.subscription.name"] = consumer.subscription.name
        links = [Link(sender)] if sender.is_valid else []
        return self._start(
            operation, kind, consumer.session, address, attributes, links=links, **more
        )

    def _start(
        self,
        operation: str,
        kind: SpanKind,
        session: ReconnectingSession,
        address: Address,
        attributes: dict[str, Any],
        **more: Any,
    ) -> trace.Span:
        endpoint = session.link.endpoint if session.link else session.url.endpoints[0]
        attributes |= {
            "messaging.system": "activemq",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": address.name,
            "messaging.client.id": session.client_id or session.id.value,
            "server.address": endpoint.host,
            "server.port": endpoint.port,
        }
        name = f"{operation} {address.name}"
        if address.is_temporary:  # Its name is unique, and a span's must not be.
            name, attributes["messaging.destination.temporary"] = operation, True
        return self._tracer.start_span(name, kind=kind, attributes=attributes, **more)


class _Send(Span):
    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self._count = 0
        self._last: commands.Message | None = None
        carrier: dict[str, str] = {}
        propagate.inject(carrier, trace.set_span_in_context(span))
        self._properties = {name.replace("-", _DASH): value for name, value in carrier.items()}

    def stamp(self, options: SendOptions) -> SendOptions:
        # A forwarded message's properties name the span before, and ours is the nearer parent.
        properties = {**(options.get("properties") or {}), **self._properties}
        return {**options, "properties": properties}

    def sent(self, message: commands.Message) -> None:
        self._count += 1
        self._last = message

    def end(self, error: BaseException | None = None) -> None:
        if self._count > 1:
            self._span.set_attribute("messaging.batch.message_count", self._count)
        elif self._last is not None:
            self._span.set_attributes(_identity(self._last))
        _end(self._span, error)


class _Process(Span):
    def __init__(self, span: trace.Span, origin: context.Context, delivery: Delivery) -> None:
        self._span = span
        self._delivery = delivery
        self._outer = context.get_current()
        context.attach(trace.set_span_in_context(span, origin))

    def end(self, error: BaseException | None = None) -> None:
        # A loop that was left can end in another thread or task, where `detach` would fail.
        if trace.get_current_span() is self._span:
            context.attach(self._outer)
        if error is None and self._delivery.verdict in (Verdict.NACK, Verdict.REJECT):
            self._span.set_attribute("error.type", self._delivery.verdict.name.lower())
            self._span.set_status(StatusCode.ERROR)
        _end(self._span, error)


def _context_in(properties: Mapping[str, Any]) -> context.Context:
    texts = {name: value for name, value in properties.items() if isinstance(value, str)}
    return propagate.extract({name.replace(_DASH, "-"): text for name, text in texts.items()})


def _identity(message: commands.Message) -> dict[str, Any]:
    attributes = {"messaging.message.id": str(message.message_id)}
    if message.correlation_id:
        attributes["messaging.message.conversation_id"] = message.correlation_id
    return attributes


def _end(span: trace.Span, error: BaseException | None) -> None:
    if error is not None:
        kind = type(error)
        span.set_attribute(
            "error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        )
        span.set_status(StatusCode.ERROR, str(error))
        span.record_exception(error)
    span.end()
