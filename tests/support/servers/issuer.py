"""An OAuth issuer on loopback, whose JWTs Kafka's own validator checks."""

import base64
import json
import secrets
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from tests.support.servers.processes import LOOPBACK

AUDIENCE = "kafka"
CLIENT, SECRET = "scheduler", "battery: st+ple%"


def _encoded(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


def _openssl(*arguments, given=None):
    return subprocess.run(["openssl", *arguments], input=given, check=True, capture_output=True).stdout


def write_keys(key, path):
    """Writes the public half of an RSA key as a JWKS."""
    modulus = bytes.fromhex(_openssl("rsa", "-in", key, "-noout", "-modulus").decode().partition("=")[2])
    path.write_text(json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": _encoded(modulus), "e": "AQAB"}]}))
    return path


def signed_token(key, seconds=3600, audience=AUDIENCE):
    now = int(time.time())
    claims = {"sub": CLIENT, "aud": audience, "iat": now, "exp": now + 1 + seconds, "jti": secrets.token_hex(4)}
    body = ".".join(_encoded(json.dumps(each).encode()) for each in ({"alg": "RS256", "kid": "1"}, claims))
    return f"{body}.{_encoded(_openssl('dgst', '-sha256', '-sign', key, given=body.encode()))}"


class Issuer(ThreadingHTTPServer):
    """It signs with the key of its certificate. A scope becomes the token's audience."""

    def __init__(self, certificate, key):
        super().__init__((LOOPBACK, 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.key, self.secret, self.seconds = key, SECRET, 3600
        self.issued, self.requests = [], 0
        self.fault = None  # a status and a reply, to give in place of a token
        self.settings = {
            "MECHANISM": "OAUTHBEARER",
            "OAUTH_TOKEN_URL": f"https://{LOOPBACK}:{self.server_port}/token",
            "OAUTH_CLIENT_ID": CLIENT,
            "OAUTH_CLIENT_SECRET": SECRET,
            "OAUTH_CA_FILE": str(certificate),
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, login, form):
        self.requests += 1
        if self.fault:
            return self.fault
        if login != [CLIENT, self.secret]:
            return 401, {"error": "invalid_client", "error_description": f"{login} is wrong"}
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        self.issued.append(token := signed_token(self.key, self.seconds, form.get("scope", AUDIENCE)))
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode().split(":")
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, reply = self.server.answer([unquote_plus(each) for each in login], form)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(content := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
