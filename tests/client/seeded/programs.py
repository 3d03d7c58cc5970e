"""A producer and its workers, written as the manual says, which note down what they see."""

import asyncio
import time
from contextlib import suppress

import mantou
from tests.client.seeded.drivers import done
from tests.client.seeded.history import Turn, now

# A life that gets no message for so long goes on to its ending.
IDLE_S = 0.05
POLL_S = 0.001
HOARD = 3


class Planned(Exception):
    """A failure that the scenario asked for."""


class Programs:
    def __init__(self, scenario, history, driver, url, name):
        self.scenario = scenario
        self.history = history
        self.driver = driver
        self.url = url
        self.name = name
        self.subscription = scenario.subscription(name)
        self.has_sent = False
        self.is_over = False

    async def run(self):
        first, *others = (Worker(self).run(lives) for lives in self.scenario.workers)
        running = [self.driver.spawn(work) for work in (self._produce(), *others)]
        await first
        for each in running:
            await self.driver.join(each)

    def source(self, connection):
        return (connection.topic if self.subscription else connection.queue)(self.name)

    async def _produce(self):
        connection = await done(self.driver.connect(self.url))
        source, first = self.source(connection), 0
        for way, size in self.scenario.batches:
            sending = self._send(source, range(first, first + size), way)
            first += size
            if way == "cancel":
                with suppress(TimeoutError):
                    await asyncio.wait_for(sending, size * POLL_S)
            else:
                await sending
        self.has_sent = True
        await done(connection.close())

    async def _send(self, source, numbers, way):
        jobs = self.scenario.jobs
        if way == "send_many":
            await done(source.send_many(mantou.Draft(str(n), group=jobs[n].group) for n in numbers))
            self.history.confirmed.update(numbers)
            return
        for number in numbers:
            await done(source.send(str(number), group=jobs[number].group))
            self.history.confirmed.add(number)


class Worker:
    """Has one subscription after another, on a connection that it keeps unless a life closes it."""

    def __init__(self, programs):
        self.programs = programs
        self.connection = None

    async def run(self, lives):
        driver = self.programs.driver
        for life in lives:
            living = Living(self, life)
            if life.ending == "cancel":
                task = living.task = driver.spawn(living.run())
                await living.wait_for_ending()
                while task.cancel():  # again and again, so also while it cleans up
                    await driver.sleep(life.pause_s)
                await driver.join(task)
            else:
                await living.run()
        await self.disconnect()

    async def connect(self):
        programs = self.programs
        client_id = programs.name if programs.scenario.is_durable else None
        while self.connection is None:
            try:
                self.connection = await done(
                    programs.driver.connect(programs.url, client_id=client_id)
                )
            except asyncio.CancelledError:
                programs.history.breaks += 1
                raise
            except mantou.ClientIdInUse:
                if not programs.history.breaks:
                    raise
                await programs.driver.sleep(10 * POLL_S)
        return self.connection

    async def disconnect(self):
        connection, self.connection = self.connection, None
        try:
            if connection is not None:
                await done(connection.close())
        except asyncio.CancelledError:
            self.programs.history.breaks += 1
            raise


class Living:
    """One life of a worker."""

    def __init__(self, worker, life):
        self._worker = worker
        self._programs = worker.programs
        self._driver = worker.programs.driver
        self._history = worker.programs.history
        self._life = life
        self._id = now()
        self._turns = 0
        self._connection = self._subscription = self._canceller = None
        self._is_closed = False
        self.task = None  # if it is to be cancelled

    async def run(self):
        try:
            self._connection = await self._worker.connect()
            if self._life.ending in ("drop", "abandon"):
                await self._read(await self._subscribe())
            else:
                self._subscription = await self._subscribe()
                await self._serve()
        finally:
            if self._life.closes_connection:
                await self._worker.disconnect()

    async def wait_for_ending(self):
        life, turns, idle_at = self._life, None, 0
        while not self._programs.is_over and not self._is_due():
            if turns != self._turns:
                turns, idle_at = self._turns, time.monotonic() + IDLE_S
            elif life.turns is not None and idle_at < time.monotonic():
                break
            await self._driver.sleep(POLL_S)
        await self._driver.sleep(life.pause_s)

    def _is_due(self):
        return self._life.turns is not None and self._turns >= self._life.turns

    async def _subscribe(self):
        scenario = self._programs.scenario
        return await done(
            self._programs.source(self._connection).subscribe(
                prefetch=self._life.prefetch,
                overtake=self._life.overtake,
                max_redeliveries=scenario.max_redeliveries,
                redelivery_delay=scenario.redelivery_delay,
                backoff=1,
                **self._programs.subscription,
            )
        )

    async def _serve(self):
        life, driver, subscription = self._life, self._driver, self._subscription
        closer = None
        with suppress(Planned, SystemExit):
            async with driver.within(subscription):
                if life.style == "listen":
                    subscription.listen(driver.handler(self._take), concurrency=life.concurrency)
                if life.ending in ("outside", "signal"):
                    closer = driver.spawn(self._close_in_time())
                await self._read(subscription)
        if closer is not None:
            await driver.join(closer)

    async def _read(self, subscription):
        life = self._life
        timeout = None if life.ending in ("outside", "signal", "cancel") else IDLE_S
        try:
            if life.style == "loop":
                await self._driver.loop(subscription.messages(timeout), self._take)
            elif life.style == "receive":
                while message := await done(subscription.receive(timeout)):
                    if await self._take(message):
                        break
            elif life.style == "hoard":
                while await self._hoard(subscription, timeout):
                    pass
            elif life.ending == "break":
                await self.wait_for_ending()
            else:
                await done(subscription.wait(timeout))
        except mantou.Closed:
            if not (self._is_closed and life.style in ("receive", "hoard")):
                raise

    async def _close_in_time(self):
        await self.wait_for_ending()
        if self._life.ending == "signal":
            self._driver.in_signal_handler(self._close)
        else:
            await self._close()

    async def _close(self):
        self._is_closed = True
        closed = self._connection if self._life.closes_connection else self._subscription
        await done(closed.close(self._life.timeout))

    async def _cancel_soon(self):
        for _ in range(self._life.awaits):
            await asyncio.sleep(0)
        self.task.cancel()

    async def _hoard(self, subscription, timeout):
        """Return whether to go on."""
        hoard = []
        while len(hoard) < HOARD and (
            message := await done(subscription.receive(5 * POLL_S if hoard else timeout))
        ):
            hoard.append((message, self._begin(message)))
        for message, turn in hoard:
            if await self._work(message, turn):
                return False
        return bool(hoard)

    async def _take(self, message):
        return await self._work(message, self._begin(message))

    def _begin(self, message):
        turn = Turn(int(message.body), self._id, self._life, message.redeliveries, now())
        self._history.turns.append(turn)
        return turn

    async def _work(self, message, turn):
        """Return whether to leave the loop."""
        life, job = self._life, self._programs.scenario.jobs[turn.job]
        earlier = sum(each.job == turn.job and bool(each.step) for each in self._history.turns)
        self._turns += 1
        is_last = self._is_due()
        try:
            if is_last and life.ending == "abandon":
                return True
            if is_last and life.ending == "inside":
                await self._close()
            if is_last and life.ending == "cancel" and not life.pause_s:
                self._canceller = self._driver.spawn(self._cancel_soon())
            if job.work_s:
                await self._driver.sleep(job.work_s)
            if is_last and life.ending == "raise":
                # In a task, SystemExit would end the event loop.
                can_exit = life.style == "listen" and self._programs.scenario.client == "blocking"
                raise SystemExit if can_exit else Planned
            turn.step, turn.decided = job.steps[min(earlier, len(job.steps) - 1)], now()
            await self._settle(message, turn)
        except mantou.MantouError as error:
            turn.error = repr(error)
            if not turn.is_in_doubt:
                turn.verdict = None
            if life.style == "listen":
                raise Planned from error
            with suppress(mantou.MantouError):
                await done(message.nack())
        finally:
            turn.ended = now()
            turn.decided = min(turn.decided, turn.ended)
        return is_last and life.ending in ("break", "drop")

    async def _settle(self, message, turn):
        is_handler = self._life.style == "listen"
        match turn.step:
            case "return" if is_handler:
                turn.verdict = "ack"
            case "ack" | "return":
                turn.verdict = "ack"
                await done(message.ack())
            case "reject":
                turn.verdict = "reject"
                await done(message.reject())
            case "raise" if is_handler:
                raise Planned
            case "nack" | "raise":
                await done(message.nack())
            case "delay":
                await done(message.nack(delay=0.005))
            case "roll back":
                with suppress(Planned):
                    await self._transact(message, turn, fails=True)
            case "commit":
                await self._transact(message, turn)
            case "commit again":
                with suppress(Planned, mantou.TransactionRolledBack):
                    await self._transact(message, turn, fails=True)
                try:
                    await self._transact(message, turn)
                except mantou.TransactionFailed:
                    await self._transact(message, turn)

    async def _transact(self, message, turn, *, fails=False):
        connection, transactions = self._connection, self._history.transactions
        output, acks_first = f"{turn.job} {now()}", turn.job % 2
        transactions[output] = False
        try:
            async with self._driver.within(connection.transaction()):
                if acks_first:
                    await done(message.ack())
                await done(connection.queue(f"{self._programs.name}.output").send(output))
                if not acks_first:
                    await done(message.ack())
                if fails:
                    raise Planned
                transactions[output], turn.verdict = None, "ack"
        except mantou.TransactionRolledBack:
            transactions[output] = False
            raise
        except mantou.TransactionInDoubt:
            turn.is_in_doubt = True
            raise
        transactions[output] = True
