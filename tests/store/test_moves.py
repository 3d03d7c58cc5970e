"""Moves, copies and holds on each kind of store, across a kill."""

import mantou
from tests.admin.web import Web
from tests.client.steps import consume, drain, numbers, rest, take
from tests.store.rows import with_lease


def test_what_was_moved_copied_or_held_is_in_its_place_after_a_kill(serve, url):
    broker = serve(*(["--store", with_lease(url, 1_000)] if url else []))
    web = Web(broker.http_url)
    with mantou.connect(broker.url, client_id="crm") as connection:
        connection.topic("news").subscribe(durable="s").close()
        for target in connection.queue("orders"), connection.topic("news"):
            target.send_many(mantou.Draft(n, properties={"n": int(n)}) for n in numbers(300))
        for source in "/queues/orders", "/subscriptions/crm/s":
            name = source.split("/")[1]
            web.api("POST", f"{source}/copy", to=f"queue://{name}.all")
            web.api("POST", f"{source}/move", to=f"queue://{name}.odd", selector="n % 2 = 1")
        with connection.topic("news").subscribe(durable="s") as subscription:
            take(subscription).nack(delay=3_600)
        with connection.queue("orders").subscribe() as subscription:
            take(subscription).nack(delay=1)
    broker.kill()
    broker.start()

    with mantou.connect(broker.url, client_id="crm") as connection:
        for name in "queues", "subscriptions":
            assert drain(connection.queue(f"{name}.all")) == numbers(300)
            assert drain(connection.queue(f"{name}.odd")) == numbers(300)[1::2]
        assert (
            sorted(consume(connection.queue("orders").subscribe(), 150), key=int)
            == numbers(300)[::2]
        )
        news = connection.topic("news")
        assert rest(news, news.subscribe(durable="s")) == numbers(300)[2::2]
    assert len(web.api("GET", "/scheduled")["items"]) == 1
