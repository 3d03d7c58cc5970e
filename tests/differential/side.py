"""One broker with its clients, on which a script is played."""

from tests.differential.clients import PROTOCOLS
from tests.differential.view import View


class Side:
    def __init__(self, broker):
        self.broker = broker
        self.name = broker.name
        self.view = View()
        self._clients = {name: kind() for name, kind in PROTOCOLS.items()}
        self._files = self._ports = None

    def start(self, configuration, data):
        self._files = configuration, data
        self._ports = self.broker.start(*self._files)
        self.view = View()

    def perform(self, step, protocol):
        if step.verb in ("restart", "kill"):
            self.broker.stop() if step.verb == "restart" else self.broker.kill()
            self._abandon()
            self._ports = self.broker.start(*self._files)
            return
        clients = self._clients[protocol]
        if step.verb == "connect":
            step = step.but(port=self._ports[clients.port])
        elif step.verb in ("ack", "nack"):
            handles = [each.handle for each in self.view.holdings[step.who].unacknowledged]
            step = step.but(handle=max(handles) if "all" in step else handles[step.get("nth", 0)])
        clients.perform(step)

    def settle(self, world, sweep=False):
        """Wait until nothing more will happen, and take a new view."""
        held = self.broker.settle(len(world.connections), sweep)
        view = self.view = View(
            queues={f"/queue/{name}": n for name, n in sorted(held["queues"].items()) if n},
            subscriptions=sorted(held["subscriptions"]),
            errors=held.get("errors", []),
        )
        for clients in self._clients.values():
            holdings, errors = clients.look()
            view.holdings |= holdings
            view.errors += errors
        for name, holding in view.holdings.items():
            if name in world.consumers and world.consumers[name].is_plural:
                holding.sort_by_destination()

    def finish(self):
        self._abandon()
        self.broker.discard()

    def close(self):
        for each in (*self._clients.values(), self.broker):
            each.close()

    def _abandon(self):
        for clients in self._clients.values():
            clients.abandon()
