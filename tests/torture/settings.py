"""The gate's configuration, and the times that the rest of the run must agree with."""

import base64
import json
import secrets
import shutil
from pathlib import Path

LEASE = 1
TIMEOUT = 1
ABSENT_AFTER = 3
HELD_ABOVE = 1000
AGENTS = [f"agent{number}" for number in range(8)]
APPROVER = "ops"
TOKENS = {name: secrets.token_hex(24) for name in [*AGENTS, APPROVER]}


def configure(folder: Path, upstream_port: int) -> dict[str, str]:
    """Writes the configuration that all nodes share, and returns the secrets that it names."""
    stamped = "result.body.data.exists(r, r.reference == call.id)"
    refund = {
        "stamp": "body.reference",
        "reconcile": {
            "tool": "listRefunds",
            "arguments": {"order": "args.body.order"},
            "happened": stamped,
            "absent": f"!{stamped}",
            "result": "result.body.data.filter(r, r.reference == call.id)[0]",
            "absent_after": f"{ABSENT_AFTER}s",
        },
    }
    config = {
        "database": {"env": "DATABASE_URL"},
        "master_key": {"env": "MASTER_KEY"},
        "lease": f"{LEASE}s",
        "sources": {
            "shop": {
                "openapi": "api.yaml",
                "url": f"http://127.0.0.1:{upstream_port}",
                "timeout": f"{TIMEOUT}s",
                "tools": {"createRefund": refund},
            }
        },
        "agents": {name: {"token": {"env": name.upper()}, "rate": "off"} for name in AGENTS},
        "approvers": {APPROVER: {"token": {"env": APPROVER.upper()}}},
        "policy": [
            {"tools": ["shop_create_refund"], "when": when, "decision": decision}
            for when, decision in [
                (f"args.body.amount > {HELD_ABOVE}", "ask"),
                (f"args.body.amount <= {HELD_ABOVE}", "allow"),
            ]
        ],
    }
    (folder / "effectgate.yaml").write_text(json.dumps(config, indent=2))
    shutil.copy(Path(__file__).with_name("api.yaml"), folder)
    key = base64.b64encode(secrets.token_bytes(32)).decode()
    return {"MASTER_KEY": key, **{name.upper(): token for name, token in TOKENS.items()}}
