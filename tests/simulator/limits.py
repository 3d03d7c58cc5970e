"""A limit holds, and refuses no send that has room. Only a transaction may overshoot it."""

from tests.simulator.plan import MAX_BYTES, RANKED_NEWS, SMALL

_ADDED_BYTES = 400  # at most, by a route, a schedule, a hold, a retry or a move


def check_refusal(world, message):
    """Call it while the model still owes this send, which a limit has refused."""
    if message.delay_ms or RANKED_NEWS in message.targets or world.model.damaged:
        return
    debts = world.model.queues[SMALL].debts.values() if SMALL in message.targets else ()
    most_bytes = sum(map(_most_bytes, debts))
    is_full = len(debts) > 1 and most_bytes > MAX_BYTES
    world.history.require(is_full, f"{message} is refused, though it has room")


def check_backlogs(world, shown):
    if not world.plan.has_limits:
        return

    def counts(view):
        message = world.messages.get(int(view.properties.get("number", -1)))
        # A crash may bring back an older one, whose ack had made room.
        is_new = message is not None and message.sent_at > world.model.restarted_at
        return is_new and not message.is_transacted

    sizes = [view.size_bytes for view in shown.queues.get(SMALL, (None, []))[1] if counts(view)]
    is_within = len(sizes) < 2 or sum(sizes) <= MAX_BYTES
    world.history.require(is_within, f"{SMALL} holds {sum(sizes)} bytes, beyond its limit")
    jobs = sum(counts(view) and not view.held for view in shown.scheduled)
    is_within = jobs <= world.plan.settings.limits.max_scheduled_messages
    world.history.require(is_within, f"the schedule holds {jobs} messages, beyond its limit")


def _most_bytes(debt):
    is_as_sent = debt.is_in_order and debt.message.address == SMALL
    return debt.message.size_bytes + (0 if is_as_sent else _ADDED_BYTES)
