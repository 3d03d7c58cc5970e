"""A join with another topic or selector is refused if, and only if, it would cost anything."""

from tests.simulator.model import State


def is_undecided(inbox, now_ms):
    """A held message that is due may be back or not. If not, it follows the name."""
    held = (debt for debt in inbox.debts.values() if debt.was_held)
    return any(debt.not_before_ms <= now_ms or debt.message.has_expired(now_ms) for debt in held)


def check_allowed(world, inbox):
    require, now_ms = world.history.require, world.clock.now_ms()
    require(not world.consumers_of(inbox), f"{inbox} is redefined under its members")
    for debt in inbox.debts.values():
        message = debt.message
        is_there = debt.is_owed and debt.taken_by is None and not message.delay_ms
        may_be_gone = message.has_expired(now_ms) or message.number in world.model.damaged
        is_at_stake = is_there and debt.state in (State.WAITING, State.CLAIMED) and not may_be_gone
        require(not is_at_stake, f"another definition has cost {debt}")
    world.history.count("other definition allowed")


def check_refused(world, inbox, shown):
    """`shown` is what an audit has just found, or None."""
    if shown is not None and not world.consumers_of(inbox):
        view, _ = shown.subscriptions[inbox.name]
        has_cause = view.pending or inbox.held_until_ms > world.clock.now_ms()
        world.history.require(has_cause, f"{inbox} has nothing at stake, and keeps its definition")
    world.history.count("other definition refused")
