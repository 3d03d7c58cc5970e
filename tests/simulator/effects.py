"""All that a run counts when it takes effect. A test fails if its seeds never reach one."""

from tests.simulator.plan import Way

_DELIVERIES = (
    *("of a repeat", "with a count above one", "in a group", "along a route"),
    *("to a durable subscriber", "to a non-durable subscriber", "to an exclusive consumer"),
    *("to a member", "to an exclusive member", "to a member of a non-durable one"),
    *("to a member in a group", "to a member after another had it", "to a member after a rewind"),
    *("by priority", "by selector", "by wildcard"),
    *("after a schedule", "after a hold", "after a retry", "after a rewind", "after a move"),
)
_FAULTS = (
    *("failed write", "failed sync", "slow write or sync", "full disk", "kill"),
    "failed transaction comes to light",
    *("power cut between calls", "power cut in service", "power cut in a clean stop"),
    *("power cut in recovery", "power cut in fold", "power cut in upgrade"),
    *("power cut in open", "power cut in write", "power cut in sync"),
    *("sector kept", "sector dropped", "sector torn", "sector garbled", "sectors reordered"),
    *("unsynced name lost", "unsynced size lost", "damaged payload", "damaged commit log"),
)
EFFECTS = (
    *("send", "send that waited for room", "confirmed ack", "release", "commit", "rollback"),
    *("XA prepare", "XA commit", "XA commit in one phase", "XA rollback", "XA branch recovered"),
    *("durable subscribe", "durable subscription replaced", "unsubscribe"),
    *(f"join {way.value}" for way in Way),
    *("conversion", "other definition refused", "other definition allowed"),
    *("shared subscription deleted", "deletion refused", "non-durable one ended"),
    *("clean close", "death of a connection", "clean stop"),
    *("dead letter by rejection", "dead letter by expiry", "retry"),
    *("retained message given", "schedule repeated", "idle destination collected"),
    *("purge", "skip", "purge or skip up to a count", "pause", "resume"),
    *("move from a queue", "move from a subscription"),
    *("refusal: LimitExceeded", "refusal: RolledBack", "refusal: StoreError"),
    *("figures checked", "upgraded store checked", "loss reported"),
    "delivery",
    *(f"delivery {each}" for each in _DELIVERIES),
    *(f"fault: {each}" for each in _FAULTS),
)

_STEPS = (
    *(f"{kind} to the broker" for kind in ("PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP")),
    *(f"{kind} to a device" for kind in ("PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP")),
)
MQTT_EFFECTS = (
    *("session resumed", "session resumed after a restart", "session expired", "clean start"),
    *("takeover", "DISCONNECT", "dropped for a failure of the store", "SUBACK", "UNSUBACK"),
    *(f"{step} lost by a {cause}" for step in _STEPS for cause in ("cut", "takeover", "restart")),
    *(f"{what} sent again" for what in ("PUBLISH with QoS 1", "PUBLISH with QoS 2", "PUBREL")),
    *(f"delivery with QoS {qos}" for qos in range(3)),
    *("delivery of a repeat", "repeat with QoS 2 recognised", "delivery for overlapping filters"),
    *("delivery from another protocol", "delivery to another protocol", "delivery to a member"),
    *("delivery to a member after another had it", "delivery after a restart"),
    *("retained message given", "retained message checked", "retained message cleared"),
    *("will sent", "will sent after its delay", "will sent after a restart"),
    *("will cancelled by a DISCONNECT", "will cancelled by a return", "expired message withheld"),
    "clean stop",
    *(f"fault: {each}" for each in ("failed write", "failed sync", "full disk", "kill")),
    *(f"fault: power cut {when}" for when in ("in service", "in recovery", "between calls")),
)

_ANSWERS = ("accepted", "rejected", "released", "modified", "undeliverable-here")
AMQP_EFFECTS = (
    *(
        "send",
        "settled send",
        "send in several frames",
        "aborted transfer",
        "send that is rejected",
    ),
    *("sender's credit renewed", "transfer", "transfer in several frames", "settled transfer"),
    *("transfer that waited for the window", "transfer that was cut off", "bare message checked"),
    *("transfer from another protocol", "transfer to a non-durable subscriber again"),
    *("drain that left credit", "credit taken back", "outcome settled second"),
    *(f"outcome {each}" for each in _ANSWERS),
    *("dead letter for want of a taker", "delivery after another declined it"),
    *("transaction committed", "settled outcome rolled back", "unsettled outcome rolled back"),
    *(f"{each} with messages unsettled" for each in ("detach", "end", "close", "loss")),
    *("outcomes and a close in one write", "subscription deleted by a close"),
    *(f"link {way.value}" for way in Way),
    *("purge", "skip", "delivery after a rewind", "delivery in a group", "dead letter by expiry"),
    *("delivery to an exclusive consumer", "delivery by selector", "delivery after a retry"),
    *(f"fault: {each}" for each in ("failed write", "failed sync", "full disk", "kill")),
    *(f"fault: power cut {when}" for when in ("in service", "in recovery", "between calls")),
)
