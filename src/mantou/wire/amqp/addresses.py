"""A node's address as a destination."""

from typing import Final

from mantou.core.model.address import Address, Kind

# A terminus's capabilities, and in this order the numbers in the JMS mapping's annotations.
KINDS: Final = {
    "queue": Kind.QUEUE,
    "topic": Kind.TOPIC,
    "temporary-queue": Kind.TEMP_QUEUE,
    "temporary-topic": Kind.TEMP_TOPIC,
}
CAPABILITIES: Final = {kind: capability for capability, kind in KINDS.items()}


def address_of(text: str, kind: Kind) -> Address:
    """`kind` is that of a name with no prefix. As in ActiveMQ, options follow a question mark."""
    address = Address.parse(text.strip(), kind)
    # Qpid JMS guesses the kind of a reply-to that has no annotation, and puts that prefix first.
    address = Address.parse(address.name, address.kind)
    return Address(address.kind, address.name.partition("?")[0].strip())


def annotated_kind(annotation: object) -> Kind:
    return (
        Kind(annotation + 1) if isinstance(annotation, int) and 0 <= annotation < 4 else Kind.QUEUE
    )
