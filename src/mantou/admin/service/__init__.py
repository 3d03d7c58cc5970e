"""The management service. The console, the API and ActiveMQ's routes all go through it."""

from mantou.admin.service.management import Management
from mantou.admin.service.selection import EVERYTHING, Selection
from mantou.admin.service.sources import SCHEDULED, Source
from mantou.admin.service.status import is_healthy, is_ready, version
from mantou.core.model.subscription_key import SubscriptionKey

__all__ = [
    "EVERYTHING",
    "SCHEDULED",
    "Management",
    "Selection",
    "Source",
    "SubscriptionKey",
    "is_healthy",
    "is_ready",
    "version",
]
