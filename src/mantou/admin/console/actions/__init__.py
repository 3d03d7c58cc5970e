"""What the console can change, by the names in ActiveMQ's addresses."""

from mantou.admin.console.actions import (
    connections,
    destinations,
    losses,
    messages,
    retained,
    subscribers,
)
from mantou.admin.console.steps import Action

ACTIONS: dict[str, Action] = {
    "createDestination": destinations.CREATE,
    "deleteDestination": destinations.DELETE,
    "purgeDestination": messages.DELETE,
    "pauseDestination": destinations.PAUSE,
    "resumeDestination": destinations.RESUME,
    "deleteMessage": messages.DELETE,
    "deleteJob": messages.DELETE,
    "moveMessage": messages.MOVE,
    "copyMessage": messages.COPY,
    "retryMessage": messages.RETRY,
    "createSubscriber": subscribers.CREATE,
    "createSharedSubscriber": subscribers.CREATE_SHARED,
    "shareSubscriber": subscribers.SHARE,
    "deleteSubscriber": subscribers.DELETE,
    "rewindSubscriber": subscribers.REWIND,
    "skipSubscriber": subscribers.SKIP,
    "clearRetained": retained.CLEAR,
    "closeConnection": connections.CLOSE,
    "dismissLosses": losses.DISMISS,
}
