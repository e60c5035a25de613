"""A git server on loopback that records each request, and lets a test meddle with it."""

import os
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from .process import PATIENCE
from .upstream import Request, in_background

# Nothing of the developer's own git settings applies.
GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_PARAMETERS": "'maintenance.auto=false' 'receive.autogc=false' 'core.fsync=none'",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "Ada",
    "GIT_AUTHOR_EMAIL": "ada@example.invalid",
    "GIT_COMMITTER_NAME": "Ada",
    "GIT_COMMITTER_EMAIL": "ada@example.invalid",
}


def is_push(request):
    return request.route.endswith("/git-receive-pack")


def is_upload(request):
    return request.route.endswith("/git-upload-pack")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request, server = Request(self.command, self.path, self.headers, body), self.server
        server.received.append(request)
        if reply := server.meddle(request, server.backend):
            status, media_type, body = reply
            self.send_response_only(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET


class GitServer(ThreadingHTTPServer):
    """`backend` gives the status, the media type and the body that answer a request."""

    def __init__(self, backend):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.backend = backend
        self.reset()

    def reset(self):
        self.received = []
        # Gives a reply, or None to hang up.
        self.meddle = lambda request, serve: serve(request)

    @property
    def pushes(self):
        return [request for request in self.received if is_push(request)]

    def speak_only_version_0(self):
        def meddle(request, serve):
            del request.headers["Git-Protocol"]
            return serve(request)

        self.meddle = meddle

    def lose_pushes(self, *, after_serving):
        def meddle(request, serve):
            if not is_push(request):
                return serve(request)
            if after_serving:
                serve(request)
            return None

        self.meddle = meddle


def run_git_server(folder):
    """Serves the repositories under `folder` with `git http-backend`, and ignores case."""

    def backend(request):
        target = urlsplit(request.target)
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": target.path.lower(),
            "QUERY_STRING": target.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.get("Status", "200")[:3]), headers.get("Content-Type", ""), body

    return in_background(GitServer(backend))


def run_git_front(url):
    """Passes each request on to the server at `url`."""

    def backend(request):
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as connection:
            connection.request(request.method, request.target, request.body, dict(request.headers))
            reply = connection.getresponse()
            return reply.status, reply.getheader("Content-Type", ""), reply.read()

    return in_background(GitServer(backend))
