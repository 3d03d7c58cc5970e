"""Notice messages that ActiveMQ left behind. Its folders are only ever listed, never opened."""

from collections.abc import Iterable
from pathlib import Path

from mantou.config.errors import ConfigError

# A KahaDB journal (alone, or one of mKahaDB's), or the tables of a Derby database.
_SIGNS = ("db-*.log", "*/db-*.log", "seg0/*.dat")


def find_old_store(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        try:
            if not folder.is_dir():
                continue
            next(folder.iterdir(), None)  # glob would pass over a folder that is closed to us
            if any(file.stat().st_size for sign in _SIGNS for file in folder.glob(sign)):
                return folder
        except OSError:
            return folder
    return None


def refusal(folder: Path) -> ConfigError:
    return ConfigError(
        f"{folder} holds ActiveMQ's data, and Mantou's store is new. Its waiting messages would be "
        "left behind, and its offline subscribers would miss all that is published from now on. "
        "Bring them over from the running ActiveMQ with: mantou migrate --from tcp://HOST:61616. "
        "Or start without them on purpose, with --start-empty. That folder is never changed."
    )
