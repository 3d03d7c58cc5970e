"""Stores that Java wrote mean here what they mean to Java."""

import shutil
import ssl
from pathlib import Path

import pytest
from cryptography import x509

from mantou.security import ciphers, keystores
from mantou.security.tls import Keys, TlsError, server_context
from tests.config.files import connectors, usable, write
from tests.security.certificates import PASSWORD, client_context, handshake
from tests.support.java import compile_java

STORES = ("JKS", "JCEKS", "PKCS12", "PKCS12-legacy")
KEY_PASSWORD = "another-secret"


@pytest.fixture(scope="module")
def java(keys):
    """What Java printed, by the first word of each line. Its stores lie among the keys."""
    program = compile_java(Path(__file__).with_name("KeyStores.java"))
    lines = map(str.split, program.run("KeyStores", str(keys), PASSWORD, KEY_PASSWORD))
    return {first: set(rest) for first, *rest in lines}


def both_stores(keys, tmp_path, name, attributes=""):
    shutil.copytree(keys, tmp_path / "conf")
    context = (
        f'<sslContext><sslContext keyStore="{name}" keyStorePassword="{PASSWORD}" {attributes} '
        f'keyStoreKeyPassword="{KEY_PASSWORD}" '
        f'trustStore="{name}" trustStorePassword="{PASSWORD}"/></sslContext>'
    )
    file = write(tmp_path, context + connectors("ssl://localhost:1?needClientAuth=true"))
    return usable(file).settings.listeners[0].tls


@pytest.mark.parametrize("name", [*STORES, "broker.p12"])
def test_a_store_trusts_whom_java_trusts_by_it(keys, java, name):
    trusted = keystores.read((keys / name).read_bytes(), PASSWORD).trusted()

    subjects = {x509.load_der_x509_certificate(each).subject.rfc4514_string() for each in trusted}
    assert subjects == java[name] and "CN=broker" in subjects


@pytest.mark.parametrize("name", STORES)
def test_the_issuer_of_the_brokers_own_key_admits_nobody(keys, java, tmp_path, name):
    server = both_stores(keys, tmp_path, name)

    assert handshake(server, client_context(keys, "client")).getpeercert()
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(server, client_context(keys, "sibling"))


def test_the_contexts_protocol_keeps_no_version_out_as_in_java(keys, java, tmp_path):
    server = both_stores(keys, tmp_path, "JKS", 'protocol="TLSv1.3"')

    assert "TLSv1.2" in java["protocols"] and server.minimum_version == ssl.TLSVersion.TLSv1_2


def test_every_ecdhe_suite_of_javas_is_known_by_its_name(java):
    theirs = {name for name in java["suites"] if "_ECDHE_" in name and "3DES" not in name}

    assert theirs and theirs == {name for name in ciphers.tls12_suites() if "_ECDHE_" in name}


@pytest.mark.parametrize("name", ["JKS", "JCEKS"])
@pytest.mark.parametrize(
    ("length", "password", "advice"),
    [
        (None, "hush", "the password is wrong"),
        (None, PASSWORD, "keyStoreKeyPassword"),
        (500, PASSWORD, "or the file is damaged"),
        (500, None, "is cut short"),
    ],
)
def test_a_store_that_cannot_be_opened_is_refused_by_cause(
    keys, java, tmp_path, name, length, password, advice
):
    (tmp_path / name).write_bytes((keys / name).read_bytes()[:length])

    with pytest.raises(TlsError, match=advice):
        server_context(Keys(certificate=tmp_path / name, password=password))
