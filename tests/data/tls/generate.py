"""Makes the test certificates, which protect nothing. Needs the `cryptography` package.

There are two unrelated authorities, `a` and `b`. Each signs one certificate for localhost, which
serves as both server and client.
"""

from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

HERE = Path(__file__).parent


def certify(subject, key, issuer, issuer_key, extension):
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(f"CN={issuer}"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2020, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(2120, 1, 1, tzinfo=UTC),
    )
    signed = builder.add_extension(extension, critical=True).sign(issuer_key, hashes.SHA256())
    return signed.public_bytes(Encoding.PEM)


for name in "ab":
    authority = f"evalcol test authority {name}"
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    is_ca = x509.BasicConstraints(ca=True, path_length=None)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
    names = x509.SubjectAlternativeName(hosts)
    (HERE / f"{name}-ca.crt").write_bytes(certify(authority, ca_key, authority, ca_key, is_ca))
    (HERE / f"{name}.crt").write_bytes(certify("localhost", key, authority, ca_key, names))
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (HERE / f"{name}.key").write_bytes(pem)
