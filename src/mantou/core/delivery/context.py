"""The lower layers' parts, as every consumer, consumer group and destination needs them."""

from mantou.core.delivery.source import SourceOwner
from mantou.core.model.address import topic
from mantou.core.model.counters import Counters
from mantou.core.model.live_settings import LiveSettings
from mantou.core.model.runtime import Runtime
from mantou.core.model.settings import Policy
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.group_commit import GroupCommit
from mantou.core.persistence.log import Log, Logs
from mantou.core.persistence.pages import Pages


class DeliveryContext:
    """There can be millions of those, so they share one reference to all this."""

    def __init__(
        self,
        runtime: Runtime,
        settings: LiveSettings,
        commits: GroupCommit,
        pages: Pages,
        format: MessageFormat,
    ) -> None:
        self.runtime = runtime
        self.clock = runtime.clock
        self.settings = settings
        self.commits = commits
        self.memory = commits.memory
        self.pages = pages
        self.format = format
        self.logs = Logs(commits)
        self.counters = Counters()
        # What a topic that is gone points to, in place of its own parts.
        self.nobody = SourceOwner(0, topic("gone"), Policy(), self.counters)
        self.nowhere = Log(self.logs, 0, self.nobody, 0, durable=False, kept=False)
        self.nowhere.dropped = True

    @property
    def spill_bytes(self) -> int:
        return self.commits.store.spill_bytes + self.memory.unsent_file_bytes

    @property
    def can_spill(self) -> bool:
        has_room = self.spill_bytes < self.settings.now.limits.max_spill_bytes
        return has_room and not self.memory.spill_is_refused
