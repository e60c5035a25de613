"""A new repository at a real Gitea, and the ways in which an agent asks for an issue in it."""

import json
import re
import shlex


class Issues:
    def __init__(self, gitea):
        self._gitea = gitea
        self._repository = gitea.create_repository(description="A project")
        self.url = "{}/api/v1/repos/{owner}/{repo}/issues".format(gitea.url, **self._repository)

    def by_mcp(self, title):
        """The arguments of `gate_call`."""
        arguments = {**self._repository, "body": {"title": title}}
        return {"tool": "gitea:POST /repos/{owner}/{repo}/issues", "arguments": arguments}

    def by_curl(self, title):
        """A command that knows nothing of the gate."""
        body = shlex.quote(json.dumps({"title": title}))
        return f"curl -sS -H 'Content-Type: application/json' -d {body} {self.url}"

    def titles(self):
        return sorted(self._gitea.issue_titles(self._repository))


def call_id(heard):
    """The id of the call that a reply names."""
    found = re.search(r"call_[0-9a-f]{32}", heard)
    assert found, f"no call is named in:\n{heard}"
    return found[0]
