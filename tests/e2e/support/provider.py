"""An OpenID provider at which one person is always signed in."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from .upstream import in_background

CLIENT = "console"
EMAIL = "carol@example.com"


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, target = self.server.url, urlsplit(self.path)
        if target.path != "/authorize":
            ends = {"authorization_endpoint": f"{url}/authorize", "token_endpoint": f"{url}/token"}
            return self.reply(200, {"issuer": url, **ends})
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
        token = f"{encoded({'alg': 'RS256'})}.{encoded(claims)}.unchecked"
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
    return in_background(server)
