"""Make sure that brokers which took turns by a lock of ActiveMQ's still take turns.

The lease in a database stands in for any lock. The embedded store locks only its own folder.
"""

from mantou.config.activemq import vocabulary
from mantou.config.activemq.beans import Bean
from mantou.config.activemq.datasource import derby_name
from mantou.config.report import Verdict


def check_locks(adapter: Bean, *, has_lease: bool) -> None:
    is_jdbc = adapter.kind not in ("kahaDB", "mKahaDB")
    lockers = adapter.members("locker")
    is_locked = adapter.flag("useLock", True)
    if is_jdbc:
        lockers += adapter.members("databaseLocker")
        is_locked = adapter.flag("useDatabaseLock", is_locked)
        for source in adapter.members("lockDataSource"):
            if is_locked and not has_lease and derby_name(source) is None:
                advice = vocabulary.LOCKED_ELSEWHERE.advice
                adapter.report.refuse(f"lockDataSource is not supported. {advice}", source.place)
            source.disregard()
    for locker in lockers:
        # Under a JDBC adapter, ActiveMQ's own lockers use that adapter's data source.
        is_in_store = is_jdbc and locker.kind in vocabulary.KINDS["locker"]
        if is_locked and not (has_lease or is_in_store):
            locker.report_kind("locker", ())
        else:
            adapter.report.add(Verdict.HARMLESS, str(locker.take_as_tuning()), locker.place)
