"""`mantou backup` and `mantou store check`."""

import json
import resource
import shutil
import subprocess
import threading

import pytest
from click.testing import CliRunner

from mantou.cli import main
from mantou.core.model.address import Kind
from mantou.core.persistence.storage import CounterRecord, DestinationRecord
from tests.config.files import bean, write
from tests.protocols.stomp.wire import PERSISTENT, Client
from tests.store.brokers import mantou
from tests.store.damage import DAMAGE, contents, overwrite, run_sql
from tests.store.rows import log, put, row
from tests.support.databases import shared
from tests.support.process import free_port, wait_until
from tests.transfer.sample import SAMPLE


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


async def stock(store):
    """A queue with 1,000 messages of 10 bytes."""
    rows = [row(seq, payload=bytes(10)) for seq in range(1, 1_001)]
    queue = DestinationRecord(log().owner_id, Kind.QUEUE, "orders\x1b[2J", 0)
    await store.commit(put(CounterRecord(1, 5_000), queue, log(), messages=rows))


@pytest.fixture
async def data(stores, tmp_path):
    store = await stores()
    await stock(store)
    await store.release()
    return tmp_path / "data"


async def test_check_counts_a_store_in_use_and_names_the_queue_that_lost_a_message(
    store, url, tmp_path
):
    await stock(store)
    where = ["--store", url] if url else ["--data", tmp_path / "data"]
    whole = mantou("store", "check", "--json", *where)
    found = json.loads(whole.stdout)
    assert (whole.returncode, found["ok"], found["destinations"]) == (0, True, 1)
    assert (found["messages"], found["message_bytes"]) == (1_000, 10_000)

    await store.release()
    lose_one = "DELETE FROM mantou_messages WHERE seq = 500"
    if url:
        shared(url.partition(":")[0]).sql(lose_one, url)
    else:
        run_sql(tmp_path / "data/mantou.db", lose_one)
    damaged = mantou("store", "check", *where)
    assert damaged.returncode == 1
    assert r"'queue://orders\x1b[2J' should hold 1,000 messages" in damaged.stdout
    assert "holds 999" in damaged.stdout


@pytest.mark.parametrize("damage", DAMAGE)
def test_check_reports_damage_and_changes_nothing(data, damage):
    DAMAGE[damage](data / "mantou.db")
    before = contents(data)
    result = run("store", "check", "--data", data)
    assert result.exit_code == 1
    assert "is damaged" in result.output
    assert contents(data) == before


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("DELETE FROM mantou_destinations", "log 1 belongs to no destination"),
        (
            f"INSERT INTO mantou_positions VALUES (1, 7, 1, 0, 0, 0, 0, x'{2:066}{0:014}')",
            "lacks a part",
        ),
        ("UPDATE mantou_counters SET value = 999", "beyond the stored sequence"),
        ("UPDATE mantou_destinations SET name = x'ff'", "a record cannot be read"),
        ("INSERT INTO mantou_branch_messages VALUES (1, 2, 1, x'')", "belongs to no transaction"),
        ("INSERT INTO mantou_format SELECT max(version) + 1 FROM mantou_format", "Upgrade Mantou"),
    ],
)
def test_check_finds_records_that_do_not_fit_together(data, sql, problem):
    run_sql(data / "mantou.db", sql)
    run_sql(data / "mantou.db", "DROP TABLE mantou_checksums")  # A database server has none.
    result = run("store", "check", "--data", data)
    assert result.exit_code == 1
    assert problem in result.output


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("UPDATE mantou_logs SET priority = 1", r"of 'queue://orders\x1b[2J' in mantou_logs"),
        ("UPDATE mantou_destinations SET kind = 9", "of mantou_destinations fails its checksum"),
    ],
)
def test_check_names_a_damaged_record_if_it_can(data, sql, problem):
    run_sql(data / "mantou.db", sql)
    assert problem in run("store", "check", "--data", data).output


def test_check_finds_one_flipped_bit_in_a_body(serve):
    broker = serve()
    Client(broker.stomp_port).connect().send("/queue/orders", "pay 100 yuan", PERSISTENT)
    assert broker.stop() == 0
    assert run("store", "check", "--data", broker.data).exit_code == 0
    file = broker.data / "mantou.db"
    file.write_bytes(file.read_bytes().replace(b"pay 100", b"pay 900"))
    result = run("store", "check", "--data", broker.data)
    assert result.exit_code == 1
    assert "'queue://orders' has 1 message(s) with a wrong checksum" in result.output
    assert ("quarantine" in result.output, "salvage" in result.output) == (True, False)
    backup = mantou("backup", broker.data / "copy", "--data", broker.data)
    assert backup.returncode == 0
    assert "'queue://orders' has 1 message(s) with a wrong checksum" in backup.stderr


def test_neither_command_makes_a_store_where_there_is_none(tmp_path):
    for command in ["store", "check"], ["backup", tmp_path / "copy"]:
        result = run(*command, "--data", tmp_path / "typo")
        assert (result.exit_code, "There is no store at" in result.output) == (1, True)
    assert not any(tmp_path.iterdir())


def test_a_backup_of_a_busy_broker_holds_whole_transactions_and_all_that_was_confirmed(
    serve, tmp_path
):
    broker = serve()
    subscriber = Client(broker.stomp_port).connect({"client-id": "crm"})
    subscriber.subscribe("/topic/users", {"activemq.subscriptionName": "sub"})
    subscriber.disconnect()
    confirmed, stopping = [], threading.Event()

    def produce():
        client = Client(broker.stomp_port).connect()
        while not stopping.is_set():
            client.post("BEGIN", {"transaction": "t"})
            for destination in "/topic/users", "/queue/orders":
                headers = {"destination": destination, "transaction": "t", **PERSISTENT}
                client.post("SEND", headers, str(len(confirmed)))
            client.request("COMMIT", {"transaction": "t"})
            confirmed.append(None)

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        at_least = wait_until(lambda: len(confirmed) > 100 and len(confirmed), "some traffic")
        result = mantou("backup", tmp_path / "copy", "--data", broker.data)
    finally:
        stopping.set()
        producer.join()
    assert result.returncode == 0, result.stderr
    assert [file.name for file in (tmp_path / "copy").iterdir()] == ["mantou.db"]
    assert run("store", "check", "--data", tmp_path / "copy").exit_code == 0

    client = Client(serve(data=tmp_path / "copy").stomp_port).connect({"client-id": "crm"})
    copies = []
    for name, headers in (
        ("/topic/users", {"activemq.subscriptionName": "sub"}),
        ("/queue/orders", {}),
    ):
        client.send(name, "end", PERSISTENT)
        client.subscribe(name, headers)
        copies.append(list(map(int, iter(lambda: client.message().text, "end"))))
    assert copies[0] == copies[1] == list(range(len(copies[0])))
    assert len(copies[0]) >= at_least


def test_a_backup_is_private_can_shrink_and_is_never_overwritten(data, tmp_path):
    target = tmp_path / "月曜日's" / "copy"
    before = contents(data)
    assert run("backup", target, "--data", data).exit_code == 0
    assert contents(data) == before
    assert (target / "mantou.db").stat().st_mode & 0o077 == 0
    assert run_sql(target / "mantou.db", "PRAGMA auto_vacuum") == [(2,)]
    for taken in target, data:
        again = run("backup", taken, "--data", data)
        assert (again.exit_code, "holds a store already" in again.output) == (1, True)


def test_a_backup_that_fails_says_why_and_leaves_no_file(data, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8_192, 8_192))

    no_room = mantou("backup", tmp_path / "copy", "--data", data, preexec_fn=limit_files)
    assert (no_room.returncode, "Cannot write the backup" in no_room.stderr) == (1, True)
    overwrite(data / "mantou.db", page=(data / "mantou.db").stat().st_size // 4096 - 1)
    damaged = mantou("backup", tmp_path / "copy", "--data", data)
    assert (damaged.returncode, "is damaged" in damaged.stderr) == (1, True)
    assert not any((tmp_path / "copy").iterdir())


def test_backup_sends_the_user_of_a_database_to_its_own_tools(tmp_path, monkeypatch):
    monkeypatch.setenv("MANTOU_STORE", "postgresql://db/mq")
    result = run("backup", tmp_path)
    assert (result.exit_code, "pg_dump" in result.output) == (1, True)


@pytest.mark.parametrize("source", ["activemq.xml", "MANTOU_STORE"])
def test_a_folder_beside_a_configured_database_is_ambiguous_until_the_store_is_named(
    tmp_path, monkeypatch, source
):
    nobody = f"127.0.0.1:{free_port()}"
    database = f"postgresql://{nobody}/mq"
    monkeypatch.chdir(tmp_path)
    if source == "MANTOU_STORE":
        monkeypatch.setenv(source, f"{database}?password=hush")
    else:
        jdbc = '<persistenceAdapter><jdbcPersistenceAdapter dataSource="#it"/></persistenceAdapter>'
        pool = bean("org.apache.commons.dbcp2.BasicDataSource", url=f"jdbc:{database}")
        monkeypatch.setenv("MANTOU_CONFIG", str(write(tmp_path, jdbc, beans=pool)))
    commands = [("import", SAMPLE), ("export", "out"), ("store", "check"), ("backup", "copy")]

    for command in [*commands, ("migrate", "--from", f"tcp://{nobody}")]:
        refusal = run(*command, "--data", "scratch")
        assert refusal.exit_code == 1
        assert f"{source} names the database {database}." in refusal.output
    assert not (tmp_path / "scratch").exists()

    for command in commands:
        done = run(*command, "--data", "scratch", "--store", "embedded")
        assert (done.exit_code, "scratch/mantou.db" in done.output) == (0, True)


def send(broker, *texts):
    client = Client(broker.stomp_port).connect()
    for text in texts:
        client.send("/queue/orders", text, PERSISTENT)


def orders(broker):
    client = Client(broker.stomp_port).connect()
    client.send("/queue/orders", "end", PERSISTENT)
    client.subscribe("/queue/orders")
    return list(iter(lambda: client.message().text, "end"))


@pytest.mark.parametrize("copy", ["backup", "backup that was served", "stopped folder"])
def test_a_copy_laid_over_a_killed_brokers_folder_is_refused_until_the_logs_are_gone(
    serve, tmp_path, copy
):
    broker, kept = serve(), tmp_path / "kept"
    send(broker, "old")
    if copy == "stopped folder":
        assert broker.stop() == 0
        shutil.copytree(broker.data, kept)
        broker.start()
    else:
        assert mantou("backup", kept, "--data", broker.data).returncode == 0
    if copy == "backup that was served":
        assert serve(data=kept).stop() == 0
    send(broker, "new" * 50_000, "newer")  # one for each log
    broker.kill()
    shutil.copytree(kept, broker.data, dirs_exist_ok=True)
    before = contents(broker.data)

    assert broker.start(wait=None).process.wait() == 1
    assert "were written for another file" in broker.log
    for command in ["store", "check"], ["backup", tmp_path / "again"]:
        assert "move mantou.db-* out" in run(*command, "--data", broker.data).output
    assert contents(broker.data) == before

    for file in broker.data.glob("mantou.db-*"):
        file.unlink()
    assert orders(broker.start()) == ["old"]


@pytest.mark.parametrize("stamp", [None, b"", bytes(16)])
def test_a_killed_store_opens_whole_though_its_stamp_is_lost(serve, stamp):
    broker = serve()
    send(broker, "old" * 50_000, "new")
    broker.kill()
    file = broker.data / "mantou.db-stamp"
    file.unlink() if stamp is None else file.write_bytes(stamp)
    assert orders(broker.start()) == ["old" * 50_000, "new"]


@pytest.mark.parametrize("folder", ["monday's", "data/backups/monday"])
def test_the_restore_that_backup_advises_leaves_the_backup_as_it_is(serve, tmp_path, folder):
    broker = serve(data=tmp_path / "data")
    send(broker, "old")
    (tmp_path / "data.old").mkdir()  # by an earlier restore
    advice = mantou("backup", tmp_path / folder, "--data", broker.data).stdout.splitlines()[-1]
    before = contents(tmp_path / folder)
    send(broker, "new")
    broker.kill()

    subprocess.run(["sh", "-c", advice], check=True)

    assert orders(broker.start()) == ["old"]
    assert contents(tmp_path / folder.replace("data/", "data.old1/")) == before


def test_the_move_that_salvage_advises_lets_the_usual_command_serve(serve, tmp_path):
    broker = serve(data=tmp_path / "the data")
    send(broker, "kept")
    broker.stop()
    overwrite(broker.data / "mantou.db", page=1)
    salvage = mantou("store", "salvage", tmp_path / "new", "--data", broker.data)

    subprocess.run(["sh", "-c", salvage.stdout.splitlines()[-1]], check=True)

    assert orders(broker.start()) == ["kept"]
    assert (tmp_path / "the data.old/mantou.db").exists()


def test_a_start_that_finds_no_room_does_not_promise_to_resume(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8_192, 8_192))

    ports = [f"--{name}-port=0" for name in ("openwire", "stomp", "http")]
    start = mantou("serve", "--data", tmp_path, *ports, preexec_fn=limit_files)
    assert (start.returncode, "resumes" in start.stderr) == (1, False)
    assert "raise the limit, and try again" in start.stderr
