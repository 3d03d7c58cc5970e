"""Seeded histories of selective consumers over many queues, or over topics that come and go."""

import random
from functools import partial

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.message import Exposure
from mantou.core.model.sizes import Sizes
from tests.core.harness import turns


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", [topic, queue])
async def test_nothing_is_lost_stalled_or_repeated_after_a_confirmed_ack(start, kind, seed):
    rng = random.Random(seed)
    sizes = Sizes(
        kept_topics=0,
        few_readers=rng.choice([0, 2]),
        page_rows=rng.choice([3, 50]),
        filtered_page_rows=3,
        unfinished_per_record=2,
        mark_headroom=6,
        turn_bytes=3_000,
        min_window_bytes=rng.choice([1_500, 16_000]),
        max_window_bytes=rng.choice([1_500, 99_000]),
    )
    core = await start(sizes=sizes, advisories=False)
    is_topic, everything = kind is topic, kind("d.>")
    selectors = {"a": "k = 0", "b": "k IN ('x') OR k = 1", "c": "k = 2", "d": "k > 1", "e": None}
    wants = {"a": {0}, "b": {1}, "c": {2}, "d": {2, 3}, "e": {0, 1, 2, 3}}
    holder = (lambda name: name) if is_topic else (lambda name: "")
    owed = {holder(name): {} for name in selectors}
    acked, confirmed = {h: set() for h in owed}, {h: set() for h in owed}
    online, held, number = {}, {}, 0

    def connect(name, prefetch):
        connection = core.connect(name)
        receiver, _ = connection.open(
            everything, name="s" if is_topic else None, selector=selectors[name], prefetch=prefetch
        )
        online[name], held[name] = (connection, receiver), []

    def collect():
        for name, (_, receiver) in online.items():
            for delivery in receiver.take():
                text = delivery.text
                assert text not in confirmed[holder(name)] and text not in acked[holder(name)]
                assert delivery.content.properties["k"] in wants[name]
                others = held if not is_topic else {name: held[name]}
                assert all(text != d.text for each in others.values() for d in each)
                held[name].append(delivery)

    def ack(name, deliveries):
        for delivery in deliveries:
            held[name].remove(delivery)
            acked[holder(name)].add(delivery.text)
        online[name][1].consumer.acknowledge([d.tag for d in deliveries])

    def close(name):
        online.pop(name)[0].client.close(done=lambda error: None)
        del held[name]

    def note_sent(text, k, error):
        for name in selectors if error is None else ():
            if k in wants[name]:
                owed[holder(name)][text] = None

    for name in selectors:
        connect(name, 1)
        await core.settle()
        close(name)
    await core.settle()
    producer = core.connect()
    for _ in range(120):
        core.store.slowness = rng.choice([0, 1, 3])
        name, roll = rng.choice(list(selectors)), rng.random()
        if roll < 0.25:
            for _ in range(rng.randint(1, 8)):
                number += 1
                text, k = f"m{number}", rng.randrange(4)
                then = partial(note_sent, text, k)
                producer.post(kind(f"d.{rng.randrange(9)}"), text, properties={"k": k}, then=then)
        elif roll < 0.45:
            if name in online:
                close(name)
            else:
                connect(name, rng.choice([1, 3, 20]))
        elif roll < 0.72 and held.get(name):
            ack(name, rng.sample(held[name], rng.randint(1, len(held[name]))))
        elif roll < 0.80 and held.get(name):
            delivery = held[name].pop(rng.randrange(len(held[name])))
            online[name][1].consumer.release(delivery.tag, rng.choice(list(Exposure)))
        elif 0.80 <= roll < 0.84:
            core.store.refuse_next(rng.randint(1, 2))
        elif 0.84 <= roll < 0.92:
            await core.advance(rng.choice([25, 1_200]))
        elif 0.92 <= roll < 0.96:
            core.store.mend()
            await core.advance(600)
            collect()
            await producer.flush()
            for each in owed:
                confirmed[each] |= acked[each]
        elif roll >= 0.98:
            core.store.mend()
            await core.restart(crash=True)
            online.clear()
            held.clear()
            for each in owed:
                for text in acked[each]:
                    owed[each].pop(text, None)
                acked[each].clear()
            producer = core.connect()
        await turns(rng.choice([0, 1, 3, 8, 30]))
        collect()
    core.store.mend()
    await core.advance(1_000)
    for name in selectors:
        if name in online and online[name][1].consumer.closed:
            close(name)
        if name not in online:
            connect(name, 5)
    while True:
        await core.advance(600)
        collect()
        if not any(held.values()):
            break
        for name in online:
            ack(name, list(held[name]))
    assert {each: set(owed[each]) - acked[each] for each in owed} == {each: set() for each in owed}
    await core.advance(5_000)
    assert core.store.stored_rows() == 0
