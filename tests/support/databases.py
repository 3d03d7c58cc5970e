"""Real PostgreSQL and MariaDB servers, each in a temporary folder.

    with PostgreSQL(synced=True) as server:  # or MariaDB()
        url = server.create_database()

In a test, `shared("postgresql").create_database()` uses one server for the whole run. A test that
stops a server or changes its settings starts one of its own.
"""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.process import free_port, wait_until
from tests.support.requirements import require

USER = "mantou"
PASSWORD = "steamed"


def _find(*names, folders):
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, folders)])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


class DatabaseServer:
    scheme = ""
    _stop_signal = signal.SIGTERM

    def __init__(self, *options, synced=False):
        """`options` go to the server. Unless `synced`, it skips the syncs that tests cannot see."""
        self.options = list(options)
        self.synced = synced
        self.port = free_port()
        self.process = None
        self._names = (f"broker{number}" for number in itertools.count(1))
        self._locate()
        # Neither server runs as root, and pytest's own folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix=f"mantou-{self.scheme}-"))
        self._as_user = {"cwd": self.folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._data = self.folder / "data"

    def __enter__(self):
        try:
            self._initialise()
            self.start()
            self._create_user()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")

    def url(self, database, *, port=None):
        return f"{self.scheme}://{USER}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def create_database(self):
        """Return the store URL of a new, empty database."""
        name = next(self._names)
        self._create_database(name)
        return self.url(name)

    def sql(self, statements, url=None):
        """Run SQL as the administrator, in the database of `url`, and return the output's lines."""
        database = url.rpartition("/")[2].partition("?")[0] if url else None
        done = subprocess.run(
            self.shell_command(database), input=statements, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.splitlines()

    def start(self):
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                self._command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._as_user
            )
        wait_until(self._answers, f"{self.scheme} to start")

    def stop(self):
        self._end(self._stop_signal)

    def kill(self):
        """End the server as a crash would, so that it has to recover."""
        self._end(self._kill_signal)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _end(self, how):
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            return self.sql("SELECT 1") == ["1"]
        except RuntimeError:
            return False

    def _run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, **self._as_user)
        assert done.returncode == 0, done.stdout + done.stderr


class PostgreSQL(DatabaseServer):
    scheme = "postgresql"
    _stop_signal = signal.SIGINT
    _kill_signal = signal.SIGQUIT

    def shell_command(self, database=None):
        login = ["-h", self.folder, "-p", str(self.port), "-U", "postgres", database or "postgres"]
        return [self._bin / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", *login]

    def _locate(self):
        initdb = _find("initdb", folders=sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])
        require(initdb, "PostgreSQL's server programs: apt-get install postgresql")
        self._bin = Path(initdb).resolve().parent

    def _initialise(self):
        logins = ["-U", "postgres", "--auth-local=trust", "--auth-host=scram-sha-256"]
        text = ["--encoding=UTF8", "--locale=C"]
        self._run(self._bin / "initdb", "-D", self._data, "--no-sync", *logins, *text)

    def _command(self):
        where = ["-D", self._data, "-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder]
        return [self._bin / "postgres", *where, *([] if self.synced else ["-F"]), *self.options]

    def _create_user(self):
        self.sql(f"CREATE USER {USER} PASSWORD '{PASSWORD}'")

    def _create_database(self, name):
        self.sql(f"CREATE DATABASE {name} OWNER {USER}")


class MariaDB(DatabaseServer):
    scheme = "mysql"
    _kill_signal = signal.SIGKILL

    def shell_command(self, database=None):
        login = [f"--socket={self.folder / 'socket'}", "--user=root", *filter(None, [database])]
        return [self._shell, "--no-defaults", "--batch", "--skip-column-names", "-n", *login]

    def _locate(self):
        self._server = _find("mariadbd", folders=["/usr/sbin"])
        self._install = _find("mariadb-install-db", folders=[])
        self._shell = _find("mariadb", folders=[])
        found = self._server and self._install and self._shell
        require(found, "MariaDB's server and client: apt-get install mariadb-server")

    def _storage(self):
        small = [] if self.synced else ["--innodb-log-file-size=32M", "--debug-no-sync"]
        return ["--no-defaults", f"--datadir={self._data}", f"--tmpdir={self.folder}", *small]

    def _initialise(self):
        logins = ["--auth-root-authentication-method=normal", "--skip-name-resolve"]
        self._run(self._install, *self._storage(), "--skip-test-db", *logins)

    def _command(self):
        where = ["--bind-address=127.0.0.1", f"--port={self.port}", "--skip-name-resolve"]
        socket = f"--socket={self.folder / 'socket'}"
        return [self._server, *self._storage(), *where, socket, *self.options]

    def _create_user(self):
        self.sql(
            "DROP USER IF EXISTS 'root'@'127.0.0.1', 'root'@'::1';"
            f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}'"
        )

    def _create_database(self, name):
        self.sql(f"CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {USER}")


SERVERS = {"postgresql": PostgreSQL, "mysql": MariaDB}


@functools.cache
def shared(scheme):
    """Return this process's server of that kind, started on first use and stopped at exit."""
    server = SERVERS[scheme]().__enter__()
    atexit.register(server.close)
    return server
