"""A configuration is accepted, or refused in its report. A byte picks the file to replace."""

import errno
import os
import re
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

from mantou.config import options
from mantou.config.activemq import broker
from mantou.config.load import examine

_SAMPLES = Path(__file__).parents[1] / "tests/config/conf"
_FILES = {path.name: path.read_bytes() for path in sorted(_SAMPLES.iterdir()) if path.is_file()}
_NAMES = list(_FILES)
_PACKAGE = Path(options.__file__).resolve().parents[1]
_SOURCES = Path(broker.__file__).parent.glob("*.py")
_WORDS = {
    word for path in _SOURCES for word in re.findall(rb'"([a-z]\w{3,40})"', path.read_bytes())
}

TOKENS = [*sorted(_WORDS), *(name.encode() for name in options.BROKER)]
TOKENS += [
    b"${",
    b"#{",
    b"<?mantou ",
    b"<!DOCTYPE a [<!ENTITY b 'c'>]>",
    b"&#10;",
    b"ENC(",
    b"OBF:",
]
TOKENS += [
    b' ref="',
    b'<import resource="activemq.xml"/>',
    b"%00",
    b"\\u0000",
    b"~x",
    b"[::",
    b"-1",
]

_SHORT_FILES = [
    b'<broker><?mantou store="postgresql://u:p@h:1/d?lease_ms=900" retention="1d"?></broker>',
    b'<broker><?mantou users_file="conf/users.properties" host="0.0.0.0" data="d"?></broker>',
    b'<broker><sslContext><sslContext keyStore="k.p12" keyStorePassword="p"/></sslContext>'
    b'<transportConnectors><transportConnector uri="ssl://[::1]:1?needClientAuth=true"/>'
    b"</transportConnectors></broker>",
    b'<beans><bean id="d" class="org.apache.commons.dbcp2.BasicDataSource"><property name="url" '
    b'value="jdbc:mysql://h/d"/></bean><broker><persistenceAdapter><jdbcPersistenceAdapter '
    b'dataSource="#d"/></persistenceAdapter></broker></beans>',
    b'<broker><plugins><simpleAuthenticationPlugin><users><authenticationUser username="u" '
    b'password="p" groups="g"/></users></simpleAuthenticationPlugin></plugins></broker>',
]


def seeds():
    main = bytes([_NAMES.index("activemq.xml")])
    whole = [bytes([index]) + text for index, text in enumerate(_FILES.values())]
    return whole + [main + text for text in _SHORT_FILES]


def _kept_inside(folder, method):
    """A mutated file can name any path, and must not get to read beyond its own folder."""

    def guarded(path, *arguments, **keywords):
        real = Path(os.path.realpath(path))
        # Under pytest, a module that is loaded on demand is read this way too.
        if not (real.is_relative_to(folder) or real.is_relative_to(_PACKAGE)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return method(path, *arguments, **keywords)

    return mock.patch.object(Path, method.__name__, guarded)


def check(data):
    if not data:
        return
    folder = Path(tempfile.mkdtemp(prefix="mantou-fuzz-")).resolve()
    try:
        (folder / "conf").mkdir()
        for name, text in {**_FILES, _NAMES[data[0] % len(_NAMES)]: data[1:]}.items():
            (folder / "conf" / name).write_bytes(text)
        with chdir(folder), _kept_inside(folder, Path.open), _kept_inside(folder, Path.iterdir):
            loaded = examine(folder / "conf/activemq.xml", {}, {})
        assert all([*loaded.errors, *loaded.warnings, *loaded.notices])
    finally:
        shutil.rmtree(folder)
