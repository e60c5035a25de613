"""Every link within the manual leads somewhere, and the index lists every page."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
INDEX = DOCS / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])

CODE_BLOCK = re.compile(r"^ *(`{3,}).*?^ *\1$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"(`+).+?\1")
HEADING = re.compile(r"^#{1,6} +(.+)$", re.MULTILINE)
# The target of `[text](target)`, of an image, or of a line `[label]: target`.
LINK = re.compile(r"(?:\]\(|^\[[^\]]+\]: +)([^)\s]+)", re.MULTILINE)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """The anchor of each heading, as GitHub makes it. A repeated heading gets `-1`, `-2`, ..."""
    seen = Counter()
    for heading in HEADING.findall(prose(page)):
        text = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def relative_links(page):
    """Each link as it is written, with the file and the anchor that it names."""
    for link in LINK.findall(CODE_SPAN.sub("", prose(page))):
        url = urlsplit(link)
        if not url.scheme and not url.netloc:
            file = (page.parent / unquote(url.path)).resolve() if url.path else page
            yield link, file, unquote(url.fragment)


def broken_links(page):
    return [
        link
        for link, file, anchor in relative_links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_the_index_lists_every_page():
    listed = {file for _, file, _ in relative_links(INDEX)}
    assert sorted(set(DOCS.rglob("*.md")) - listed - {INDEX}) == []


def test_a_broken_link_is_found_and_code_is_left_alone(tmp_path):
    (tmp_path / "other.md").write_text("## P6. A `key`'s use\n## Twice\n## Twice\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[a](#top) [b](other.md#p6-a-keys-use) [c](other.md#twice-1) [d](https://example.com/x)\n"
        "`[code](span.md)`\n"
        "```sh\n# Comment\n[code](block.md)\n```\n"
        "[e](gone.md) ![f](gone.png) [`g`](other.md#gone) [over two\nlines](#comment)\n"
        "[label]: other.md#twice-2\n"
    )
    expected = ["gone.md", "gone.png", "other.md#gone", "#comment", "other.md#twice-2"]
    assert broken_links(page) == expected
