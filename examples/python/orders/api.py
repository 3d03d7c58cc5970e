"""Take orders over HTTP. An order is answered once the broker has it on disk."""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

import mantou
import mantou.aio


class Order(BaseModel):
    id: int
    buns: int


@asynccontextmanager
async def lifespan(app: FastAPI):
    # One connection for the life of the process. It reconnects by itself.
    url = os.environ.get("MANTOU_URL", "tcp://localhost:61616")
    async with mantou.aio.connect(url, timeout=10) as connection:
        yield {"orders": connection.queue("orders")}


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=202)
async def place_order(order: Order, request: Request):
    try:
        message_id = await request.state.orders.send(json=order.model_dump())
    except (mantou.Timeout, mantou.LimitExceeded):
        # After a timeout it may have arrived, so a caller that tries again keeps the order's ID.
        raise HTTPException(503, "The order was not confirmed. Send it again.") from None
    return {"message_id": message_id}
