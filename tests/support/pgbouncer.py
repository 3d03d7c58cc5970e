"""A real PgBouncer in front of a test's PostgreSQL."""

import contextlib
import os
import shutil

from tests.support.databases import PASSWORD, USER
from tests.support.process import Process, free_port
from tests.support.requirements import require


@contextlib.contextmanager
def pgbouncer(server, **settings):
    """Yield its port."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    require(program, "PgBouncer: apt-get install pgbouncer")
    port = free_port()
    users, file = (server.folder / f"pgbouncer-{port}.{suffix}" for suffix in ("users", "ini"))
    users.write_text(f'"{USER}" "{PASSWORD}"\n')
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
    settings |= {"auth_type": "scram-sha-256", "auth_file": users}
    file.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
        + "".join(f"{name} = {value}\n" for name, value in settings.items())
    )
    with Process([program, *(["-u", "nobody"] if os.geteuid() == 0 else []), file]) as process:
        process.expect_log("process up")
        yield port
