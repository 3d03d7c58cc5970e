"""Make a case that differs as small as it will go."""

import copy

from tests.differential.configuration import Configuration
from tests.differential.script import Case

_NEEDED_OPTIONS = {"on", "in", "to", "number", "protocol", "durable"}
_NEEDED_ATTRIBUTES = {"name", "queue", "topic", "physicalName", "selector", "limit"}


def shrink(bench, outcome):
    """Return the smallest outcome found that differs in one of the same ways."""
    while True:
        start = outcome
        for simplify in (_without_elements, _without_steps, _without_options):
            outcome = _improve(bench, outcome, simplify)
        if outcome is start:
            return outcome


def _improve(bench, outcome, simplify):
    position = 0
    while position < len(candidates := list(simplify(outcome.case))):
        tried = bench.replay(candidates[position])
        if tried.kinds & outcome.kinds:
            outcome = tried
        else:
            position += 1
    return outcome


def _without_steps(case):
    steps = case.steps
    # A step whose client is gone is left out, so each of these takes many with it.
    for size in (16, 4, 1):
        for start in range(0, len(steps) - size, size):
            yield Case(case.configuration, steps[:start] + steps[start + size :])


def _without_options(case):
    steps = case.steps
    for option in sorted({option for step in steps for option in step.options} - _NEEDED_OPTIONS):
        having = [index for index, step in enumerate(steps) if option in step]
        for chosen in [having, *([index] for index in having if len(having) > 1)]:
            plainer = (s.but(**{option: None}) if i in chosen else s for i, s in enumerate(steps))
            yield Case(case.configuration, tuple(plainer))


def _without_elements(case):
    for index, node in enumerate(case.configuration.broker.iter()):
        optional = node.tag in ("broker", "policyEntry") or len(node) > 1
        attributes = [name for name in node.attrib if name not in _NEEDED_ATTRIBUTES]
        if any(value == "" for value in node.attrib.values()):  # Then a name needs its suffix.
            attributes = [name for name in attributes if not name.endswith("Suffix")]
        for part in [*range(len(node) * optional), *attributes]:
            broker = copy.deepcopy(case.configuration.broker)
            twin = list(broker.iter())[index]
            del (twin if isinstance(part, int) else twin.attrib)[part]
            yield Case(Configuration(broker), case.steps)
