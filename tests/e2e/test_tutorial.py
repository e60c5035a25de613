"""The tutorial works as it is written, and the shop pays what the page says."""

from pathlib import Path
from urllib.error import URLError

import pytest

from support.recipe import following
from support.web import exchange

PAGE = Path(__file__).resolve().parents[2] / "docs" / "start" / "tutorial.md"
FIRST, LOST, SMALL = "PAID A-7 4900", "PAID A-13 1500", "PAID A-8 700"

# Each section, and all that the shop has paid by its end.
SECTIONS = {
    "Put the gate in front": [],
    "Make a read": [],
    "Ask for a write": [],
    "Approve it": [FIRST],
    "Retry it": [FIRST],
    "Lose a reply": [FIRST, LOST],
    "Retry after another write": [FIRST, LOST],
    "Add a policy": [FIRST, LOST, SMALL],
    "Read the audit log": [FIRST, LOST, SMALL],
    "Stop": [FIRST, LOST, SMALL],
}


def test_a_reader_who_follows_the_tutorial_pays_each_refund_once(binary, tmp_path):
    with following(PAGE, binary, tmp_path, {}, {}) as page:
        page.follow("Install")
        page.follow("Start a shop")
        payments = Path(page.value("PWD"), "paid.log")
        token = page.value("SHOP_TOKEN")

        for section, paid in SECTIONS.items():
            assert token not in page.follow(section), section
            assert payments.read_text().splitlines() == paid, section

        with pytest.raises(URLError, match="refused"):
            exchange(page.url(8642), {})
