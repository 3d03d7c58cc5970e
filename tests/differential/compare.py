"""Say where two views differ."""

from dataclasses import fields

from tests.differential.view import Holding


def differences(world, reference, subject, reconcile):
    """Yield what differs, and the reference's and the subject's lines for it.

    `reconcile(consumer, theirs, ours)` returns our delivery without its intended differences.
    """
    if reference.errors or subject.errors:
        yield "errors", reference.errors, subject.errors
    for name, consumer in world.consumers.items():
        holdings = [view.holdings.get(name, Holding()) for view in (reference, subject)]
        for part in fields(Holding):
            theirs, ours = (getattr(holding, part.name) for holding in holdings)
            if len(theirs) != len(ours) or any(
                consumer.copy(one) != consumer.copy(other) or one != reconcile(consumer, one, other)
                for one, other in zip(theirs, ours, strict=True)
            ):
                yield f"{name}, {part.name}", theirs, ours
    if reference.queues != subject.queues:
        lines = ([f"{k}: {v}" for k, v in view.queues.items()] for view in (reference, subject))
        yield "messages in queues", *lines
    if reference.subscriptions != subject.subscriptions:
        yield "durable subscriptions", reference.subscriptions, subject.subscriptions
