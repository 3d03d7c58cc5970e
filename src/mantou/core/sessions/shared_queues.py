"""Let a program that knows only queues use a shared subscription, as `Mantou.Shared.NAME.TOPIC`."""

from dataclasses import replace

from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.destinations.directory import Directory
from mantou.core.model.subscription_key import check_has_topic, check_shared_name


def resolve(spec: ConsumerSpec, directory: Directory) -> ConsumerSpec:
    """Return what the consumer stands for. A browser need not name the topic."""
    found = directory.shared_by(spec.address) if spec.subscription_name is None else None
    if found is None:
        return spec
    key, topic = found
    check_shared_name(key.name)
    if not spec.browser:
        check_has_topic(key, topic)
    return replace(spec, address=topic, subscription_name=key.name, namespace=key.namespace)
