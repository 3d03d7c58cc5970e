"""A small certificate authority, whose files are made afresh for each run."""

import contextlib
import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import NameOID

PASSWORD = "key-store-secret"
_PEM, _PKCS8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8


def make_certificates(folder):
    """For each holder, NAME.crt, NAME.key, NAME.locked.key and NAME.p12. Also trust.p12.

    The broker's certificate comes from an intermediate, so clients need it to send its chain.
    """
    root = issue("ca", signs=True)
    intermediate = issue("intermediate", root, signs=True)
    holders = {
        "ca": [root],
        "broker": [issue("broker", intermediate), intermediate],
        "client": [issue("client", root)],
        "sibling": [issue("sibling", intermediate), intermediate],
        "stranger": [issue("stranger")],
        "weak": [issue("weak", curve=ec.SECP192R1)],
    }
    locked = serialization.BestAvailableEncryption(PASSWORD.encode())
    for name, chain in holders.items():
        key, certificates = chain[0][0], [certificate for _, certificate in chain]
        files = {
            "crt": b"".join(each.public_bytes(_PEM) for each in certificates),
            "key": key.private_bytes(_PEM, _PKCS8, serialization.NoEncryption()),
            "locked.key": key.private_bytes(_PEM, _PKCS8, locked),
            "p12": pkcs12.serialize_key_and_certificates(
                name.encode(), key, certificates[0], certificates[1:], locked
            ),
        }
        for suffix, data in files.items():
            (folder / f"{name}.{suffix}").write_bytes(data)
    trusted = pkcs12.serialize_key_and_certificates(None, None, None, [root[1]], locked)
    (folder / "trust.p12").write_bytes(trusted)
    return folder


def client_context(folder, holder=None):
    context = ssl.create_default_context(cafile=folder / "ca.crt")
    if holder:
        context.load_cert_chain(folder / f"{holder}.crt", folder / f"{holder}.key")
    return context


def handshake(server, client):
    """Return the server's end, or raise the SSLError of the side that refused."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname="localhost"), server.wrap_bio(up, down, True)
    for end in ends * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    for end in ends:
        end.do_handshake()
    return ends[1]


def issue(
    name, issuer=None, *, signs=False, curve=ec.SECP256R1, key=None, days=(-1, 1), purposes=None
):
    key = key or ec.generate_private_key(curve())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer, signer_name = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    builder = x509.CertificateBuilder(
        signer_name,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        *(now + n * day for n in days),
    )
    for extension, critical in (
        (x509.BasicConstraints(ca=signs, path_length=None), True),
        (x509.KeyUsage(True, False, False, False, False, signs, signs, False, False), True),
        (x509.SubjectAlternativeName(hosts), False),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ):
        builder = builder.add_extension(extension, critical)
    if purposes:
        builder = builder.add_extension(purposes, False)
    return key, builder.sign(signer, hashes.SHA256())
