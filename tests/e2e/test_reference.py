"""The generated pages of docs/reference say what the binary says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ["cli.md", "configuration.md", "rest.md"]
COMMAND = "cargo build && scripts/reference.py"


def reference(*arguments):
    command = [sys.executable, ROOT / "scripts/reference.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_generated_pages_are_current(binary):
    done = reference(binary, "--check")
    if done.returncode != 0:
        message = f"docs/reference is stale: run `{COMMAND}`\n{done.stdout}{done.stderr}"
        pytest.fail(message, pytrace=False)


def test_the_check_names_edited_and_missing_pages_and_writes_nothing(binary, tmp_path):
    (tmp_path / "cli.md").write_text("edited\n")

    done = reference(binary, "--folder", tmp_path, "--check")

    assert done.returncode == 1
    assert done.stderr == f"stale: configuration.md, cli.md, rest.md; run `{COMMAND}`\n"
    assert [file.name for file in tmp_path.iterdir()] == ["cli.md"]
    assert (tmp_path / "cli.md").read_text() == "edited\n"


@pytest.mark.parametrize("name", PAGES)
def test_each_link_within_a_page_leads_to_exactly_one_heading(name):
    text = (ROOT / "docs/reference" / name).read_text()
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    anchors = [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
    links = set(re.findall(r"\]\(#([^)]+)\)", text))
    assert links
    assert [link for link in links if anchors.count(link) != 1] == []
