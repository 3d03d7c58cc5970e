"""What happens to files: bad sectors, interrupted copies, and people."""

import os
import sqlite3
from contextlib import closing

PAGE_BYTES = 4096


def run_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


def overwrite(path, page):
    with path.open("r+b") as file:
        file.seek((page - 1) * PAGE_BYTES)
        file.write(b"\xa5" * PAGE_BYTES)


def spoil_what_differs(path, later):
    """As a power cut may, during the writes that would have made `path` into `later`."""
    old, new = path.read_bytes(), later.read_bytes()
    for start in range(0, len(new), PAGE_BYTES):
        if old[start : start + PAGE_BYTES] != new[start : start + PAGE_BYTES]:
            overwrite(path, 1 + start // PAGE_BYTES)


def overwrite_table(path, name):
    [(page,)] = run_sql(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")
    overwrite(path, page)


def replace_by_another_database(path):
    path.unlink()
    run_sql(path, "CREATE TABLE recipes (name)")


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "header": lambda path: overwrite(path, 1),
    "records": lambda path: overwrite_table(path, "mantou_logs"),
    "messages": lambda path: overwrite_table(path, "mantou_messages"),
    "table dropped": lambda path: run_sql(path, "DROP TABLE mantou_positions"),
    "messages dropped": lambda path: run_sql(path, "DROP TABLE mantou_messages"),
    "another database": replace_by_another_database,
    "only the log is left": lambda path: path.rename(f"{path}-wal"),
}


def contents(data):
    return {file.name: file.read_bytes() for file in data.glob("mantou.db*")}
