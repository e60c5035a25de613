"""Serves the shop's description with FastMCP, over HTTP. It runs in the peers' environment."""

# mypy: disable-error-code="import-not-found, import-untyped"

import os
import sys
from pathlib import Path

import httpx2
import yaml
from fastmcp import FastMCP

headers = {"Authorization": f"Bearer {os.environ['SHOP_TOKEN']}"}
shop = httpx2.AsyncClient(base_url=os.environ["SHOP_URL"], headers=headers, timeout=30)
FastMCP.from_openapi(yaml.safe_load(Path(sys.argv[1]).read_text()), client=shop).run(
    transport="http",
    host="127.0.0.1",
    port=int(os.environ["PORT"]),
    show_banner=False,
    log_level="warning",
)
