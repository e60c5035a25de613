"""A real GraphQL server on loopback, and a gate with the source `tracker` before it."""

import json
import os
import re
import secrets
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from .process import running, wait_for_start
from .web import Rest, exchange

JSON = {"Content-Type": "application/json"}

SCHEMA = """
type Query {
  "Finds one issue by its id."
  issue(id: ID!): Issue
  issues(ids: [ID!]): [Issue!]!
  hits: [Hit!]!
  viewer: User!
  key: Key!
  payroll: Int!
  broken: String
  label(name: String!): String!
  report(select: String!): Issue
  echo(text: String, ratio: Float, filter: Filter, any: JSON): String
  relay: Query!
  admin: Mutation!
  account: Account!
  actions: Actions!
  anything: Anything!
}
type Mutation implements Actions {
  createIssue(input: NewIssue!): Created
  fileReport(input: NewIssue!): Created!
  deleteIssue(id: ID!): Boolean!
  closeIssues(ids: [ID!]!): Boolean!
  comment(text: String!): Boolean!
  label(name: String!): String!
  pay(amount: Int!): Int
  tip(amount: Int!): Int
  createKey(name: String!): Key
  createProduct(name: String!): Refusals
  crash(message: String!, status: Int): Boolean
  crashWhole: Boolean!
  member(id: ID!): MemberOps
  flaky(n: Int!): Issue
}
type Subscription { issueCreated: Issue }
interface Actions { deleteIssue(id: ID!): Boolean! }
union Anything = Mutation | User
union Hit = Issue | User
scalar JSON
enum State { OPEN CLOSED }
input NewIssue { repositoryId: ID!, title: String! }
input Filter { states: [State!], owner: ID, not: Filter }
type Account { admin: Mutation!, query: Query! }
type MemberOps { deleteMember: Boolean, revokeSessions: Boolean }
type Created { issue: Issue }
type Refusals { userErrors: [String!]! }
type Key { id: ID!, name: String, secret: String }
type User { id: ID!, login: String, email: String, password: String }
type Issue {
  id: ID!
  title: String
  state: State
  author: User
  watchers: [User!]!
  parent: Issue
  echo(text: String, ratio: Float, filter: Filter, any: JSON): String
  broken: String
}
"""


class Reply(NamedTuple):
    status: int
    body: object

    @property
    def data(self):
        assert self.status == 200, self
        assert "errors" not in self.body, self
        return self.body["data"]

    @property
    def error(self):
        """The gate's own error, which is the last."""
        error = (self.body[0] if isinstance(self.body, list) else self.body)["errors"][-1]
        return {"message": error["message"], **error["extensions"]}

    @property
    def refusal(self):
        """The status and the code of a reply that has nothing but the gate's error."""
        assert list(self.body) == ["errors"], self
        return self.status, self.error["code"]


class Client:
    def __init__(self, url, token=None):
        self.url = url
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def ask(self, query, operation=None, **variables):
        return self.post({"query": query, "operationName": operation, "variables": variables})

    def batch(self, *queries):
        return self.post([{"query": query} for query in queries])

    def get(self, **parameters):
        return self._exchange(f"{self.url}?{urlencode(parameters)}".rstrip("?"), {})

    def post(self, body, headers=JSON):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self._exchange(self.url, headers, data)

    def _exchange(self, url, headers, data=None):
        status, body = exchange(url, self.headers | headers, data)
        return Reply(status, json.loads(body))


class Yoga(Client):
    def __init__(self, url, log):
        super().__init__(url)
        self._log = log
        self._seen = 0

    def answer(self, request):
        """For an `Upstream`, which then stands before this server and records its requests."""
        headers = {name: request.headers.get(name, "*/*") for name in ("Accept", "Content-Type")}
        return exchange(self.url, headers, request.body)

    def executed(self):
        """The name and the arguments of each mutation that has run since this was last asked."""
        lines = re.findall(r'^\{"executed".*\}$', self._log.read_text(), re.MULTILINE)
        new, self._seen = lines[self._seen :], len(lines)
        return [(entry["executed"], entry["args"]) for entry in map(json.loads, new)]


def github_schema(packages, name):
    return packages / "node_modules" / "@octokit" / "graphql-schema" / name


@contextmanager
def run_yoga(packages, folder, schema, lenient=False):
    # Node looks for packages beside the script.
    script = shutil.copy(Path(__file__).with_name("graphql_server.mjs"), folder)
    (folder / "node_modules").symlink_to(packages / "node_modules")
    (folder / "schema").write_text(schema)
    log = folder / "yoga.log"
    env = {"PATH": os.environ["PATH"], "NODE_ENV": "production", "LENIENT": "1" if lenient else ""}
    with running(["node", script, folder / "schema"], log, env=env) as process:
        url = wait_for_start(
            process, log, lambda: re.search(r"listening on (\S+)\.\n", log.read_text())
        )
        yield Yoga(url[1], log)


def configure(gate, url, policy=(), agents=None, **source):
    """`agents` has the settings of each, by name. The approver is `ops`."""
    (gate.folder / "schema.graphql").write_text(SCHEMA)

    def person(name):
        gate.env[f"TOKEN_{name}"] = secrets.token_hex(24)
        return {"token": {"env": f"TOKEN_{name}"}}

    config = {
        "listen": "127.0.0.1:0",
        "sources": {"tracker": {"graphql": "schema.graphql", "url": f"{url}/graphql", **source}},
        "agents": {
            name: {**person(name), "hold": "1ms", "rate": "off", **settings}
            for name, settings in (agents or {"assistant": {}}).items()
        },
        "approvers": {"ops": person("ops")},
        "policy": policy,
    }
    (gate.folder / "effectgate.yaml").write_text(json.dumps(config, indent=2))


class Doors:
    """The ways into a serving gate that `configure` has set up."""

    def __init__(self, gate, url):
        self.gate, self.url = gate, url
        self.ops = self.rest("ops")

    def client(self, agent="assistant"):
        return Client(f"{self.url}/proxy/tracker", self.gate.env[f"TOKEN_{agent}"])

    def rest(self, agent="assistant"):
        return Rest(self.url, self.gate.env[f"TOKEN_{agent}"])

    def get(self, path):
        """What the approver finds at this path of the REST API."""
        return Client(self.url + path, self.gate.env["TOKEN_ops"]).get().body


@contextmanager
def serving(gate):
    with gate.serving() as (_, url):
        yield Doors(gate, url)
