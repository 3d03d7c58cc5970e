"""The lower layers' parts, as every consumer, consumer group and destination needs them."""

from mantou.core.model.counters import Counters
from mantou.core.model.live_settings import LiveSettings
from mantou.core.model.runtime import Runtime
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.group_commit import GroupCommit
from mantou.core.persistence.log import Logs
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

    @property
    def can_spill(self) -> bool:
        has_room = self.commits.store.spill_bytes < self.settings.now.limits.max_spill_bytes
        return has_room and not self.memory.spill_is_refused
