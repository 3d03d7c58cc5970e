"""Cook each order, and have it invoiced. Run as many of these as there is work for."""

import logging
import time

import mantou

logger = logging.getLogger("kitchen")
worker = mantou.Worker()


@worker.queue("orders", concurrency=4)
def cook(message: mantou.Message, connection: mantou.Connection) -> None:
    order = message.json()
    time.sleep(0.05 * order["buns"])  # the work
    # The invoice exists if, and only if, the order is done. So a repeat cannot bill twice.
    with connection.transaction():
        connection.queue("invoices").send(json={"order": order["id"], "cents": 150 * order["buns"]})
        message.ack()
    logger.info("Cooked order %d.", order["id"])
