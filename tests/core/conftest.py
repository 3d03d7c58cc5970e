import asyncio
import logging

import pytest

from tests.core.harness import Harness


@pytest.fixture
async def start(caplog):
    """Start a core with the given settings. A fault that it only logs fails the test, too."""
    started = []

    async def start_one(**settings):
        started.append(await Harness(**settings).start())
        return started[-1]

    yield start_one
    for harness in started:
        await harness.stop(crash=True)
    await asyncio.sleep(0)
    records = caplog.get_records("call")
    assert not [r for r in records if r.exc_info and r.levelno >= logging.ERROR]


@pytest.fixture
async def core(start):
    return await start()
