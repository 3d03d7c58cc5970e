"""Who may read a subscription's backlog, and who may destroy it.

An unshared one belongs to a user. While it has no owner, the admin right on its topic stands in, as
it does for the purge of a queue. A shared one has no owner, and the rights of a queue of its name.
"""

from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import subscriptions_of
from mantou.core.model.access import Right, User
from mantou.core.model.errors import AccessDenied
from mantou.core.model.live_settings import LiveSettings
from mantou.core.model.subscription_key import SubscriptionKey


class SubscriptionRights:
    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings

    def check_may_read(self, subscription: Subscription, user: User | None) -> None:
        """The right on its topic is the caller's to check."""
        if subscription.key.is_shared:
            self._require_on_name(subscription.key, user, Right.READ)
            return
        mine = not subscription.owner_name or (
            user is not None and user.name == subscription.owner_name
        )
        if not (mine or self._settings.now.access.is_administrator(user)):
            remedy = (
                "client ID, or have an administrator delete it with mantou subscriptions delete."
                if subscription.key.is_mqtt
                else "client ID or name, or have an administrator hand it over with mantou "
                "subscriptions create --owner."
            )
            raise AccessDenied(
                f"The {subscription} belongs to another user. Choose another {remedy}"
            )

    def check_may_read_topics(self, subscription: Subscription, user: User | None) -> None:
        """For a user who has not named them, and so is not told which they are."""
        access = self._settings.now.access
        if not all(access.allows(user, Right.READ, name) for name in subscription.names):
            raise AccessDenied(f"The {subscription} is on a topic that you may not read.")

    def check_may_destroy(self, subscription: Subscription, user: User | None) -> None:
        """For whatever deletes, replaces or moves it."""
        if subscription.key.is_shared:
            self._require_on_name(subscription.key, user, Right.ADMIN)
            return
        self.check_may_read(subscription, user)
        if not subscription.owner_name and not self.manages_topics_of(subscription, user):
            raise AccessDenied(
                f"The {subscription} has no owner yet, so deleting, replacing or moving it takes "
                "the admin right on its topic. To resume it, give its own topic and selector."
            )

    def check_may_drop(self, destination: Destination, user: User | None) -> None:
        """A topic takes its share of a wildcard's backlog along. The user may not know whose."""
        for subscription in subscriptions_of(destination):
            try:
                self.check_may_destroy(subscription, user)
            except AccessDenied:
                if subscription.pending_in(destination):
                    raise AccessDenied(
                        f"{str(destination.address)!r} holds messages for a durable subscription "
                        "that is not yours. Wait until it has them, or ask an administrator."
                    ) from None

    def manages_topics_of(self, subscription: Subscription, user: User | None) -> bool:
        access = self._settings.now.access
        return access.is_administrator(user) or all(
            access.allows(user, Right.ADMIN, name) for name in subscription.names
        )

    def _require_on_name(self, key: SubscriptionKey, user: User | None, right: Right) -> None:
        access = self._settings.now.access
        if not (access.allows(user, right, key.queue) or access.is_administrator(user)):
            raise AccessDenied(
                f"That takes the {right.value} right on {str(key.queue)!r}, which stands for the "
                f"{key}."
            )
