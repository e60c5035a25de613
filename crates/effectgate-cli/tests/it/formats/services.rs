//! One mock for every service of a fixture's gate. It is also the proxy by which the gate reaches them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Message, Reply, Upstream};

pub(super) const SHOP_KEY: &str = "the-default-tenants-key";
pub(super) const ACME_KEY: &str = "the-key-of-acme";
pub(super) const ACCESS_TOKEN: &str = "the-access-token";
pub(super) const CAPTURED: &str = "shown-only-once";
pub(super) const MISPLACED: &str = r#"{"renamed":"not-where-it-was-expected"}"#;
pub(super) const EVENTS: &str = "data: {\"text\":\"Hi\"}\n\ndata: [DONE]\n\n";

/// The amounts of refunds that do not simply succeed.
pub(super) const REFUSED: u64 = 422;
pub(super) const NOT_OK: u64 = 423;
pub(super) const LOST: [u64; 4] = [501, 502, 503, 504];
pub(super) const STALLED: u64 = 999;

/// The MCP server answers a booking for this day with an error.
pub(super) const NO_SUCH_DAY: u8 = 0;

/// What has changed out there over time.
#[derive(Default)]
pub(super) struct Services {
    /// The MCP server has changed two of its tools.
    pub(super) has_changed: AtomicBool,
    /// The source `late` and the second channel have come up.
    pub(super) has_recovered: AtomicBool,
    /// The order `gone` has been deleted.
    has_deleted: AtomicBool,
}

impl Services {
    pub(super) fn on(mock: &Upstream) -> Arc<Self> {
        let services = Arc::<Self>::default();
        let shared = Arc::clone(&services);
        mock.script(move |request| shared.answer(request));
        services
    }

    fn answer(&self, request: &Message) -> Reply {
        let ok = |body| Reply::json(200, body);
        match &*request.line {
            "CONNECT late.invalid:80" | "POST /second" if !self.has_recovered.load(SeqCst) => {
                Reply::bytes(502, "text/plain", "")
            }
            // What follows on this connection is the tunnelled request.
            line if line.starts_with("CONNECT") => Reply::bytes(200, "text/plain", ""),
            "POST /refunds" => refund(request.json()),
            "GET /orders/gone" if self.has_deleted.load(SeqCst) => Reply::json(404, json!({})),
            "DELETE /orders/gone" => {
                self.has_deleted.store(true, SeqCst);
                Reply::json(503, json!({}))
            }
            "POST /notes" => Reply::json(503, json!({})),
            "GET /notes" => ok(json!(["found"])),
            "POST /keys" if request.body == "text=misplaced" => {
                Reply::bytes(201, "application/json", MISPLACED)
            }
            "POST /keys" => Reply::json(201, json!({"secret": CAPTURED})),
            "POST /chat" => Reply::events(EVENTS),
            "POST /token" => ok(
                json!({"token_type": "Bearer", "access_token": ACCESS_TOKEN, "refresh_token": "the-next"}),
            ),
            "POST /team/app.git/git-receive-pack" => Reply::bytes(
                200,
                "application/x-git-receive-pack-result",
                "000eunpack ok\n0018ok refs/heads/topic\n0000",
            ),
            "POST /graphql" if request.body.contains("__schema") => ok(introspection()),
            "POST /graphql" => ok(json!({"data": {"a": 1, "b": 2}})),
            "POST /mcp" => {
                let request = request.json();
                ok(json!({"jsonrpc": "2.0", "id": request["id"], "result": self.mcp(&request)}))
            }
            line => ok(json!({"did": line, "größe": 1.5})),
        }
    }

    fn mcp(&self, request: &Value) -> Value {
        let params = &request["params"];
        let tool = |name, description| json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
        match request["method"].as_str().unwrap() {
            "server/discover" => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}, "prompts": {}}})
            }
            "tools/list" => {
                let edition = if self.has_changed.load(SeqCst) { "Changed" } else { "At first" };
                json!({"tools": [tool("book", "Asks"), tool("move", edition), tool("wipe", edition)]})
            }
            "tools/call" if params["arguments"]["day"] == NO_SUCH_DAY => {
                json!({"isError": true, "content": [{"type": "text", "text": "No such day"}]})
            }
            "tools/call" if params["name"] == "book" && params["inputResponses"].is_null() => {
                let schema = json!({"properties": {"room": {"type": "string"}}});
                let form = json!({"message": "Which room?", "requestedSchema": schema});
                json!({
                    "resultType": "input_required",
                    "inputRequests": {"where": {"method": "elicitation/create", "params": form}},
                    "requestState": "the-servers-state",
                })
            }
            _ => json!({"content": [{"type": "text", "text": "Done"}]}),
        }
    }
}

/// A schema whose one mutation is `bump(by: Int): Int`.
fn introspection() -> Value {
    let int = json!({"name": "Int"});
    let bump = json!({"name": "bump", "args": [{"name": "by", "type": int}], "type": int});
    let types = json!([{"kind": "OBJECT", "name": "Mutation", "fields": [bump]}]);
    json!({"data": {"__schema": {"mutationType": {"name": "Mutation"}, "types": types}}})
}

fn refund(body: Value) -> Reply {
    match body["amount"].as_u64().unwrap() {
        REFUSED => Reply::json(422, json!({"why": "too late"})),
        NOT_OK => Reply::json(200, json!({"ok": false})),
        amount if LOST.contains(&amount) => Reply::hang_up(),
        STALLED => {
            // The gate is killed meanwhile.
            thread::sleep(Duration::from_secs(600));
            Reply::hang_up()
        }
        _ => Reply::json(201, json!({"refunded": body})),
    }
}
