"""Whether a client could take a step now. One that a shrunk script has orphaned is left out."""

from tests.differential.world import ROOMY


def is_possible(world, step):
    session, consumer = world.sessions.get(step.get("in", step.who)), world.consumers.get(step.who)
    is_java = session is not None and session.connection.protocol == "java"
    if step.verb in ("connect", "session", "subscribe") and step.who in world.names:
        return False
    match step.verb:
        case "restart" | "kill":
            return True
        case "connect":
            taken = [each.step.get("client_id") for each in world.connections.values()]
            return "client_id" not in step or step["client_id"] not in taken
        case "disconnect" | "cut":
            return step.who in world.connections
        case "session":
            return step["on"] in world.connections and step["on"] not in world.sessions
        case "end":
            return is_java
        case "recover":
            # With optimizeAcknowledge the client would forget messages that it still holds.
            return is_java and session.mode not in ("transacted", "optimized")
        case "begin":
            return session is not None and not is_java and not session.is_transacted
        case "commit" | "rollback":
            return session is not None and session.is_transacted
        case "send":
            return session is not None
        case "subscribe":
            return session is not None and _may_subscribe(world, step)
        case "unsubscribe":
            key = session and world.subscription_of(step)
            return key in world.subscriptions and not world.holder_of(key)
        case "close" | "receive" | "forward" | "ack" | "nack":
            is_open = consumer is not None and not consumer.is_closing
            return is_open and _may_use(consumer, step) and _is_foreseeable(world, consumer, step)
    raise ValueError(f"There is no step {step.verb!r}. docs/compatibility.md lists them.")


def _may_subscribe(world, step):
    if world.configuration.is_plural(step["to"]) and step.get("prefetch") != ROOMY:
        return False
    key = world.subscription_of(step)
    return "durable" not in step or (key is not None and not world.holder_of(key))


def _is_foreseeable(world, consumer, step):
    """The rules must know what a step rejects, and a pull may reject what no view has shown yet."""
    if (
        step.verb != "receive"
        or consumer.mode != "transacted"
        or consumer.step.get("prefetch") != 0
    ):
        return True
    copies = (c for c in world.history.delivered if c[:2] == (consumer.owner, consumer.source))
    highest = max(
        (world.counts.bounds(copy)[1] for copy in copies),
        default=1 + bool(world.history.restarted_after),
    )
    return highest - 1 <= consumer.connection.redeliveries


def _may_use(consumer, step):
    match step.verb:
        case "close":
            return True
        case "receive":
            return consumer.is_java and (not consumer.is_plural or step.get("count") == ROOMY)
        case "forward":
            return consumer.may_forward
    if step.get("nth", 0) >= len(consumer.holding.unacknowledged):
        return False
    if step.verb == "nack":
        return not consumer.is_java
    if consumer.mode == "client" and not consumer.is_java and consumer.is_plural:
        return "all" in step
    return consumer.mode in ("client", "individual") and "all" not in step
