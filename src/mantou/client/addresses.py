"""Destinations' names, checked before a broker sees them."""

from mantou.client.errors import InvalidDestination
from mantou.core.model import errors as broker_errors
from mantou.core.model.address import Address, Kind


class Addressed:
    """What the queues and topics of both clients have in common."""

    def __init__(self, address: Address) -> None:
        self._address = address

    @property
    def name(self) -> str:
        return self._address.name

    def __str__(self) -> str:
        return str(self._address)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {str(self._address)!r}>"


def to_address(destination: Addressed | str, kind: Kind | None = None) -> Address:
    """Read `queue://name` or `topic://name`. With a `kind`, the name alone will do."""
    try:
        address = Address.parse(str(destination), kind)
    except broker_errors.InvalidDestination as error:
        raise InvalidDestination(str(error)) from None
    if not address.name.strip():
        raise InvalidDestination(f"A {address.kind.scheme} needs a name.")
    if kind is not None and address.is_queue != (kind is Kind.QUEUE):
        raise InvalidDestination(f"{str(address)!r} is not a {kind.scheme}.")
    return address
