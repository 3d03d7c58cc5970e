"""Destinations, written as in STOMP: /queue/orders.*, or /topic/a,/topic/b for a list."""


def parts(name):
    return name.split(",")


def is_queue(name):
    return name.startswith("/queue/")


def bare(name):
    return name.split("/", 2)[2]


def is_pattern(name):
    return "*" in name or ">" in name


def is_plural(name):
    return is_pattern(name) or "," in name


def overlap(one, other):
    """Whether some destination is matched by both."""
    return any(
        is_queue(a) == is_queue(b) and _overlap(bare(a).split("."), bare(b).split("."))
        for a in parts(one)
        for b in parts(other)
    )


def _overlap(one, other):
    if ">" in one[:1] + other[:1]:
        return True
    if not one or not other:
        return one == other
    return (one[0] == other[0] or "*" in (one[0], other[0])) and _overlap(one[1:], other[1:])
