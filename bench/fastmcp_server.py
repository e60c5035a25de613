"""Serves a description with FastMCP on stdio. catalog.py runs it in FastMCP's own environment."""

import gzip
import json
import sys

from fastmcp import FastMCP  # type: ignore[import-not-found]

description, url = sys.argv[1:]
with gzip.open(description) as file:
    spec = json.load(file)
spec["servers"] = [{"url": url}]
FastMCP.from_openapi(spec).run(show_banner=False)
