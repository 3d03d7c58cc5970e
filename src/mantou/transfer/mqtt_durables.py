"""Tell what ActiveMQ keeps for its MQTT clients.

Each filter of a persistent session with QoS 1 or 2 is a durable subscription, named QOS:FILTER.
"""

import re

from mantou.core.model.errors import InvalidDestination
from mantou.core.mqtt.filters import Filter
from mantou.transfer.discovery import Durable, Survey
from mantou.transfer.words import counted

_QOS = {"AT_LEAST_ONCE": 1, "EXACTLY_ONCE": 2}
# With the strategy mqtt-virtual-topic-subscriptions, each is a queue instead.
_VIRTUAL_QUEUE = re.compile(r"Consumer\..*:(AT_MOST|AT_LEAST|EXACTLY)_ONCE\.VirtualTopic\.")


def filter_of(durable: Durable) -> Filter | None:
    """None unless it is MQTT's, and that filter means the same here."""
    if not _is_named_for_mqtt(durable) or durable.selector or durable.no_local:
        return None
    qos, _, text = durable.name.partition(":")
    found = Filter(text, _QOS[qos], is_durable=True)
    try:
        found.check()
    except InvalidDestination:
        return None
    is_ordinary = found.group is None and not found.is_system
    return found if is_ordinary and found.name == durable.topic else None


def notices(survey: Survey) -> list[str]:
    durables = list(filter(_is_named_for_mqtt, survey.durables))
    clients = {each.client_id for each in durables if filter_of(each)}
    lines = [
        f"The {each} is named as MQTT's, but its filter would mean something else in Mantou. It "
        "stays a durable subscription, which no MQTT client resumes."
        for each in durables
        if filter_of(each) is None
    ]
    if clients:
        lines.append(
            f"{counted(len(clients), 'MQTT client')} will find a session, with the filters of "
            "QoS 1 and 2. ActiveMQ stores neither those of QoS 0 nor retained messages, so they "
            "do not move."
        )
    if queues := [each for each in survey.queues if _VIRTUAL_QUEUE.match(each.name)]:
        lines.append(
            f"ActiveMQ keeps MQTT backlogs in {counted(len(queues), 'queue')}, such as "
            f"{queues[0]}. No MQTT client reads a queue in Mantou: move those messages to their "
            "topics once the clients have subscribed again."
        )
    return lines


def _is_named_for_mqtt(durable: Durable) -> bool:
    qos, colon, _ = durable.name.partition(":")
    return bool(colon) and qos in _QOS
