//! An MCP client, on either transport and of either era.

use serde_json::{Value, json};

use super::client::Client;
use super::process::Process;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Era {
    /// Begins with `initialize`.
    Legacy,
    /// Has no handshake, and names its version in every request.
    Modern,
}

impl Era {
    /// `client`, with the headers that repeat `message`.
    fn mirror(self, client: &Client, message: &Value) -> Client {
        let mut client = client.clone();
        if self == Self::Modern {
            client = client.with("mcp-method", message["method"].as_str().unwrap());
            if let Some(name) = message["params"]["name"].as_str() {
                client = client.with("mcp-name", name);
            }
        }
        client
    }

    fn version(self) -> &'static str {
        match self {
            Self::Legacy => "2025-11-25",
            Self::Modern => "2026-07-28",
        }
    }
}

enum Transport {
    Stdio(Process),
    Http(Client),
}

pub(crate) struct Mcp {
    transport: Transport,
    era: Era,
    last_id: u64,
}

impl Mcp {
    pub(crate) fn stdio(server: Process, era: Era) -> Self {
        Self::connect(Transport::Stdio(server), era)
    }

    pub(crate) fn http(client: &Client, era: Era) -> Self {
        let client = client.with("accept", "application/json, text/event-stream");
        Self::connect(Transport::Http(client.with("mcp-protocol-version", era.version())), era)
    }

    pub(crate) fn tool_names(&mut self) -> Vec<String> {
        let tools = self.request("tools/list", json!({}))["result"]["tools"].take();
        tools.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
    }

    /// The tool's result.
    #[track_caller]
    pub(crate) fn call(&mut self, name: &str, arguments: Value) -> Value {
        let mut reply = self.request("tools/call", json!({"name": name, "arguments": arguments}));
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].take()
    }

    /// [`Mcp::call`], which asks for progress and hands over each notification as it comes.
    pub(crate) fn call_with_progress(
        &mut self,
        name: &str,
        arguments: Value,
        mut on_progress: impl FnMut(&Value),
    ) -> Value {
        let params = json!({"name": name, "arguments": arguments, "_meta": {"progressToken": "p"}});
        let request = self.message("tools/call", params);
        let messages: Box<dyn Iterator<Item = String>> = match &mut self.transport {
            Transport::Http(client) => {
                let begun =
                    self.era.mirror(client, &request).begin("POST", "/mcp", &request.to_string());
                Box::new(
                    begun.unwrap().events().map(|it| it.split_once("data: ").unwrap().1.to_owned()),
                )
            }
            Transport::Stdio(server) => {
                let read = server.stdout().lines().count();
                server.write_line(&request.to_string());
                Box::new((read..).map(|n| {
                    server.watch("a message", |it| it.stdout().lines().nth(n).map(str::to_owned))
                }))
            }
        };
        for mut message in messages.map(|it| serde_json::from_str::<Value>(&it).unwrap()) {
            if message["id"] == request["id"] {
                return message["result"].take();
            }
            assert_eq!(message["method"], "notifications/progress");
            on_progress(&message["params"]);
        }
        panic!("the stream ended without a reply");
    }

    /// The whole JSON-RPC reply.
    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        let message = self.message(method, params);
        self.send(message)
    }

    fn message(&mut self, method: &str, mut params: Value) -> Value {
        if self.era == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = self.era.version().into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        self.last_id += 1;
        json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
    }

    fn connect(transport: Transport, era: Era) -> Self {
        let mut mcp = Self { transport, era, last_id: 0 };
        if era == Era::Legacy {
            let client = json!({"name": "tests", "version": "1"});
            let hello =
                json!({"protocolVersion": era.version(), "capabilities": {}, "clientInfo": client});
            let reply = mcp.request("initialize", hello);
            assert_eq!(reply["result"]["protocolVersion"], era.version(), "{reply}");
            mcp.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        }
        mcp
    }

    fn send(&mut self, message: Value) -> Value {
        match &mut self.transport {
            Transport::Http(client) => {
                self.era.mirror(client, &message).post("/mcp", message).clone()
            }
            Transport::Stdio(server) => {
                server.write_line(&message.to_string());
                let Some(id) = message.get("id") else { return Value::Null };
                // Any line that is not JSON would break a real client too.
                let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
                server.watch("an MCP reply", |server| {
                    server.stdout().lines().map(parse).find(|reply| reply["id"] == *id)
                })
            }
        }
    }
}

/// What a tool's result says of its call.
pub(crate) fn meta(result: &Value) -> &Value {
    &result["_meta"]["dev.effectgate/call"]
}

/// What a program reads of a tool's result: the JSON in its first block.
#[track_caller]
pub(crate) fn data(result: &Value) -> Value {
    let block = result["content"][0]["text"].as_str().unwrap();
    serde_json::from_str(block).unwrap_or_else(|_| panic!("no JSON in {result}"))
}

/// What the model reads of a tool's result.
pub(crate) fn text(result: &Value) -> String {
    let blocks = result["content"].as_array().unwrap();
    blocks.iter().filter_map(|block| block["text"].as_str()).collect()
}
