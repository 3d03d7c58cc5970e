"""Whoever runs the broker is told why a client's certificate does not get in."""

import asyncio
import contextlib
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from mantou.security import handshakes
from mantou.security.tls import Keys, server_context
from mantou.server.clock import new_event_loop
from tests.config.files import connectors, usable, write
from tests.security.certificates import PASSWORD, client_context, handshake, issue

PEM = serialization.Encoding.PEM
FOR_SERVERS = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({}, None),
        ({"days": (-2, -1)}, "expired on"),
        ({"days": (1, 2)}, "is not valid before"),
        ({"key": rsa.generate_private_key(65_537, 1_024)}, "only 1,024 bits"),
        ({"purposes": FOR_SERVERS}, "without clientAuth"),
    ],
)
def test_a_trusted_certificate_is_warned_of_if_it_admits_nobody(keys, tmp_path, traits, cause):
    key, certificate = issue("till", **traits)
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "till.pem").write_bytes(
        certificate.public_bytes(PEM) + key.private_bytes(PEM, *form)
    )
    file = write(
        tmp_path,
        f'<sslContext><sslContext keyStore="{keys}/broker.p12" keyStorePassword="{PASSWORD}" '
        'trustStore="till.pem"/></sslContext>'
        + connectors(*(f"ssl://localhost:{port}?needClientAuth=true" for port in (1, 2))),
    )
    client = client_context(keys)
    client.set_ciphers("DEFAULT:@SECLEVEL=0")
    client.load_cert_chain(tmp_path / "till.pem")

    loaded = usable(file)

    with pytest.raises(ssl.SSLError) if cause else contextlib.nullcontext():
        handshake(loaded.settings.listeners[0].tls, client)
    assert len(loaded.warnings) == bool(cause)
    assert all("till.pem" in w and "Name: till" in w and cause in w for w in loaded.warnings)


def test_the_certificates_that_a_setting_names_are_checked_too(keys):
    variables = {
        "MANTOU_TLS_CERTIFICATE": f"{keys}/broker.p12",
        "MANTOU_TLS_PASSWORD": PASSWORD,
        "MANTOU_TLS_CLIENT_CA": f"{keys}/weak.crt",
        "MANTOU_HTTP_CLIENT_CERTIFICATES": "true",
    }

    (warning,) = usable(None, variables).warnings

    assert "only 192 bits" in warning


@pytest.mark.parametrize("make_loop", [new_event_loop, asyncio.new_event_loop])
def test_each_cause_of_a_failed_handshake_is_logged_once_a_minute(
    keys, caplog, monkeypatch, make_loop
):
    files = Keys(certificate=keys / "broker.p12", password=PASSWORD, trusted=keys / "ca.crt")
    context = server_context(files, clients=ssl.CERT_REQUIRED)

    async def run():
        server = await asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", 0, ssl=context)
        port = server.sockets[0].getsockname()[1]
        tries = (0, "client"), (0, "stranger"), (59, "stranger"), (59, None), (60, "stranger")
        for now, holder in tries:
            monkeypatch.setattr(handshakes, "monotonic", lambda now=now: now)
            with contextlib.suppress(OSError):
                tls = client_context(keys, holder)
                reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=tls)
                with contextlib.closing(writer):
                    await reader.read()
        server.close()
        await server.wait_closed()

    with asyncio.Runner(loop_factory=make_loop) as runner:
        runner.run(run())

    first, second, third = (r.getMessage() for r in caplog.records if r.name == handshakes.log.name)
    assert "certificate was refused (self" in first and third == first
    assert "did not return a certificate" in second
