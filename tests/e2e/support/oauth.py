"""Independent OAuth 2 servers on loopback, and a person's browser."""

import json
import os
import re
import shutil
import urllib.request
from contextlib import contextmanager
from html import unescape
from pathlib import Path
from urllib.parse import urlencode, urljoin, urlsplit

from .process import PATIENCE, running, wait_for_start
from .web import exchange

# Basic authentication must form-encode it first, which is easy to forget.
SECRET = "a+b/c=d:e%20f&5d41402abc4b2a76"
# The life of the client `brief`'s access tokens.
BRIEF_SECONDS = 3


class OAuth:
    def __init__(self, url, exchange_url, log):
        self.url = url
        self.exchange_url = exchange_url
        self._log = log
        self._seen = 0

    def new_grants(self):
        """The type and the error of each request for a token since this was last asked."""
        lines = re.findall(r'^\{"grant".*\}$', self._log.read_text(), re.MULTILINE)
        new, self._seen = lines[self._seen :], len(lines)
        return [(entry["grant"].split(":")[-1], entry["error"]) for entry in map(json.loads, new)]

    def issue(self):
        return self._post(f"{self.url}/token", grant_type="client_credentials")["access_token"]

    def introspect(self, server, token):
        return self._post(f"{server}/token/introspection", token=token)

    def revoke(self, token):
        self._post(f"{self.url}/token/revocation", token=token)

    def _post(self, url, **form):
        data = urlencode({"client_id": "body", "client_secret": SECRET, **form}).encode()
        status, body = exchange(url, {}, data)
        assert status == 200, body
        return json.loads(body or "{}")


@contextmanager
def run_oauth(packages, folder):
    # Node looks for packages beside the script.
    script = shutil.copy(Path(__file__).with_name("oauth_servers.mjs"), folder)
    (folder / "node_modules").symlink_to(packages / "node_modules")
    log = folder / "oauth.log"
    env = {"PATH": os.environ["PATH"], "SECRET": SECRET, "BRIEF_SECONDS": str(BRIEF_SECONDS)}
    with running(["node", script], log, env=env) as process:
        urls = wait_for_start(
            process, log, lambda: re.search(r"listening on (\S+) and (\S+)\.\n", log.read_text())
        )
        yield OAuth(urls[1], urls[2], log)


class OnlyLoopback(urllib.request.BaseHandler):
    def default_open(self, request):
        assert urlsplit(request.full_url).hostname == "127.0.0.1", request.full_url


def consent(url, **answers):
    """Submits each page's form, with these answers, and gives the page that has none."""
    return browse(url, **answers)[1]


def browse(url, **answers):
    """Likewise, but gives that page's URL before it."""
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(), OnlyLoopback()
    )
    data = None
    for _ in range(8):
        with browser.open(url, data, timeout=PATIENCE) as reply:
            page = reply.read().decode()
        form = re.search(r'<form[^>]* action="([^"]+)"(.*?)</form>', page, re.DOTALL)
        if not form:
            return reply.url, page
        fields = {}
        for tag in re.findall(r"<input[^>]*>", form[2]):
            field = {name: unescape(value) for name, value in re.findall(r'(\w+)="([^"]*)"', tag)}
            fields[field["name"]] = field.get("value") or answers[field["name"]]
        url, data = urljoin(reply.url, unescape(form[1])), urlencode(fields).encode()
    raise AssertionError(f"the forms do not end:\n{page}")
