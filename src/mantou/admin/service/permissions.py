"""Whether the caller may make a kind of change, so that nobody is offered what is then refused."""

from collections.abc import Callable
from functools import partial

from mantou.admin.service.caller import Caller
from mantou.admin.service.losses import Losses
from mantou.admin.service.retries import Retries
from mantou.admin.service.selection import holder_of
from mantou.admin.service.sources import subscription_to_change
from mantou.core.model.access import Right
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import BrokerError
from mantou.core.model.subscription_key import SHARED_PREFIX, SubscriptionKey


class Permissions:
    """Where an address is None, the question is whether there is any such."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    @property
    def operate(self) -> bool:
        return self._caller.is_served and _passes(self._caller.require_operator)

    @property
    def dismiss_losses(self) -> bool:
        return _passes(Losses(self._caller).check_may_dismiss)

    def read(self, address: Address) -> bool:
        return self._caller.may(Right.READ, address)

    def manage(self, address: Address) -> bool:
        return self._caller.may(Right.ADMIN, address)

    def send(self, address: Address | None = None) -> bool:
        if not self.operate:
            return False
        if address is not None:
            return self._caller.may(Right.WRITE, address)
        return any(self._anywhere(Right.WRITE, kind) for kind in (Kind.QUEUE, Kind.TOPIC))

    def retry(self, origin: Address | None) -> bool:
        if origin is None:
            return self.send()
        return _passes(partial(Retries(self._caller).check_rights, origin))

    def create(self, kind: Kind) -> bool:
        return self._anywhere(Right.ADMIN, kind)

    def subscribe(self, topic: Address | None) -> bool:
        return self.operate and (
            self._anywhere(Right.READ, Kind.TOPIC) if topic is None else self.read(topic)
        )

    def change(self, key: SubscriptionKey) -> bool:
        return _passes(partial(subscription_to_change, self._caller, key))

    def browse(self, key: SubscriptionKey) -> bool:
        return _passes(partial(holder_of, self._caller, key, Right.READ))

    def join(self) -> bool:
        """Whether there is a name that a shared subscription of the caller's could have."""
        return self._anywhere(Right.READ, Kind.QUEUE, f"{SHARED_PREFIX}*")

    def _anywhere(self, right: Right, kind: Kind, pattern: str = ">") -> bool:
        access = self._caller.broker.access
        return access.allows_some(self._caller.user, right, Address(kind, pattern))


def _passes(check: Callable[[], object]) -> bool:
    try:
        check()
    except BrokerError:
        return False
    return True
