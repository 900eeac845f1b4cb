import asyncio
import ssl
import subprocess

import pytest

from connectors.tls import client_context
from tests.support.servers.processes import LOOPBACK


def old_style_certificates(folder):
    """A CA and a server's certificate without key identifiers, as older EKS clusters have."""
    (folder / "empty.cnf").write_text("")
    no_identifiers = "subjectKeyIdentifier=none", "authorityKeyIdentifier=none"
    for name, extension, signer in (
        ("ca", "basicConstraints=critical,CA:TRUE", ()),
        ("server", f"subjectAltName=IP:{LOOPBACK}", ("-CA", "ca.crt", "-CAkey", "ca.key")),
    ):
        command = ["openssl", "req", "-x509", "-config", "empty.cnf", "-newkey", "rsa:2048", "-nodes", *signer]
        command += ["-subj", f"/CN={name}", "-out", f"{name}.crt", "-keyout", f"{name}.key"]
        command += [word for each in (extension, *no_identifiers) for word in ("-addext", each)]
        subprocess.run(command, check=True, capture_output=True, cwd=folder)


async def test_a_ca_that_python_3_13_would_refuse_is_trusted(tmp_path, monkeypatch):
    def as_in_3_13(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def connect(context):
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=context)
        writer.close()

    monkeypatch.setattr(ssl, "create_default_context", as_in_3_13)
    old_style_certificates(tmp_path)
    served = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    served.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")

    async with await asyncio.start_server(lambda _, writer: writer.close(), LOOPBACK, 0, ssl=served) as server:
        await connect(client_context(str(tmp_path / "ca.crt")))
        for refusing in (as_in_3_13(cafile=tmp_path / "ca.crt"), client_context(None)):
            with pytest.raises(ssl.SSLCertVerificationError):
                await connect(refusing)
