"""An activemq.xml, and what the harness has to foresee from it.

It only ever answers "may": which of two policies applies, and which selector matches, is for the
brokers to say.
"""

import copy
import functools
from xml.etree import ElementTree

from tests.differential.names import bare, is_pattern, is_plural, is_queue, overlap, parts

_SPRING = "http://www.springframework.org/schema/beans"
_ACTIVEMQ = "http://activemq.apache.org/schema/core"
SHARED_DLQ = "/queue/ActiveMQ.DLQ"


def element(tag, *children, **attributes):
    """Children and attributes that are None are left out."""
    written = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in attributes.items()
        if value is not None
    }
    made = ElementTree.Element(tag, written)
    made.extend(child for child in children if child is not None)
    return made


class Configuration:
    def __init__(self, broker):
        self.broker = broker
        self.reach = functools.cache(self.reach)
        self.reaches = functools.cache(self.reaches)

    def __str__(self):
        broker = copy.deepcopy(self.broker)
        broker.attrib = {"xmlns": _ACTIVEMQ} | broker.attrib
        beans = element("beans", broker, xmlns=_SPRING)
        ElementTree.indent(beans)
        return ElementTree.tostring(beans, encoding="unicode").replace("&gt;", ">")

    @classmethod
    def parse(cls, text):
        (broker,) = ElementTree.fromstring(text.strip())
        for each in broker.iter():
            each.tag = each.tag.rpartition("}")[2]
        return cls(broker)

    def policies(self, name):
        """Every entry that may apply."""
        entries = self.broker.iter("policyEntry")
        return [entry for entry in entries if overlap(_named_by(entry) or name, name)]

    def may_have(self, name, path):
        """Whether a policy of this destination may hold what the ElementTree `path` finds."""
        return any(entry.find(path) is not None for entry in self.policies(name))

    def is_plural(self, name):
        """Whether its consumer reads several destinations, such as a wildcard of forwardTo."""
        return any(
            is_pattern(each) and overlap(each, name) for each in self.forwarded()
        ) or is_plural(name)

    def forwarded(self):
        return [_named_by(target) for each in self.broker.iter("forwardTo") for target in each]

    def is_prioritized(self, name):
        return self.may_have(name, ".[@prioritizedMessages]")

    def reach(self, name):
        """Where a message that is sent here may come to lie, once for each way that leads there."""
        reached = []
        for part in parts(name):
            routes = self.routes(part)
            for route in routes:
                for target in _targets(route, part):
                    reached += [target] if route.tag == "virtualTopic" else self.reach(target)
            reached += [part] * (sum(map(_keeps, routes)) if routes else 1)
        return reached

    def reaches(self, name, source):
        return any(overlap(each, source) for each in self.reach(name))

    def routes(self, name):
        return [route for route in self._routes() if overlap(_named_by(route), name)]

    def is_fed(self, name):
        """Whether it may be a virtual topic's queue."""
        prefixes = [
            r.get("prefix", "Consumer.*.") for r in self._routes() if r.tag == "virtualTopic"
        ]
        return any(overlap(f"/queue/{prefix}>", name) for prefix in prefixes)

    def mirrors_a_topic(self, name):
        """Whether it may be a queue that gets a topic's messages, and what that retains."""
        return self.is_fed(name) or any(overlap(each, name) for each in self.kept_and_forwarded())

    def kept_and_forwarded(self):
        """The queues of composite topics that also keep their messages."""
        keeping = self.broker.iterfind(".//compositeTopic[@forwardOnly='false']")
        return [name for route in keeping for name in _targets(route, None) if is_queue(name)]

    def _routes(self):
        listed = self.broker.find(".//virtualDestinations")
        return [element("virtualTopic", name="VirtualTopic.>")] if listed is None else list(listed)


def _qualified(kind, names):
    return ",".join(f"/{kind}/{name.rpartition('://')[2]}" for name in names.split(","))


def _named_by(node):
    if node.tag in ("virtualTopic", "compositeTopic", "compositeQueue"):
        kind = "queue" if node.tag == "compositeQueue" else "topic"
        return _qualified(kind, node.get("name", ">"))
    if node.tag in ("queue", "topic"):
        return _qualified(node.tag, node.get("physicalName"))
    kinds = [kind for kind in ("queue", "topic") if kind in node.attrib]
    return _qualified(kinds[0], node.get(kinds[0])) if kinds else None


def _targets(route, source):
    if route.tag == "virtualTopic":
        assert not is_queue(source)
        return [
            f"/queue/{route.get('prefix', 'Consumer.*.')}{bare(source)}{route.get('postfix', '')}"
        ]
    return [_named_by(target) for target in route.find("forwardTo")]


def _keeps(route):
    return (
        route.tag == "virtualTopic"
        or route.get("forwardOnly") == "false"
        or route.get("sendWhenNotMatched") == "true"
    )
