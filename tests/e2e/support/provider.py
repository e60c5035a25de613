"""An OpenID provider at which one person is always signed in."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from .upstream import in_background

CLIENT = "console"
EMAIL = "carol@example.com"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, target = self.server.url, urlsplit(self.path)
        if target.path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
            return self.reply(200, {"keys": [{**key, "kid": "1"}]})
        if target.path != "/authorize":
            ends = {"authorization_endpoint": f"{url}/authorize", "token_endpoint": f"{url}/token"}
            return self.reply(200, {"issuer": url, "jwks_uri": f"{url}/keys", **ends})
        asked = self.server.asked = dict(parse_qsl(target.query))
        back = urlencode({"code": "the-code", "state": asked["state"]})
        self.send_response(302)
        self.send_header("Location", f"{asked['redirect_uri']}?{back}")
        self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        now = int(time.time())
        claims = {
            "iss": self.server.url,
            "aud": CLIENT,
            "sub": "1",
            "iat": now,
            "exp": now + 300,
            "nonce": self.server.asked.get("nonce"),
            "email": EMAIL,
            "email_verified": True,
        }
        token = jwt.encode(claims, self.server.key, "RS256", {"kid": "1"})
        self.reply(200, {"token_type": "Bearer", "access_token": "access", "id_token": token})

    def reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def run_provider():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.key = rsa.generate_private_key(65537, 2048)
    return in_background(server)
