//! REST, with a new connection for each request.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;

use serde_json::{Value, json};

use super::wait::{PATIENCE, eventually};
use super::wire::{self, Message};

#[derive(Clone)]
pub(crate) struct Client {
    address: SocketAddr,
    headers: Vec<(&'static str, String)>,
}

impl Client {
    pub(crate) fn anonymous(address: SocketAddr) -> Self {
        Self { address, headers: Vec::new() }
    }

    /// The same, with one more header on every request.
    pub(crate) fn with(&self, name: &'static str, value: impl Into<String>) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.into()));
        client
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        self.begin("GET", path, "").unwrap().answer().unwrap()
    }

    /// `body` is a value or, where no value could hold it, text.
    pub(crate) fn post(&self, path: &str, body: impl ToString) -> Answer {
        self.begin("POST", path, &body.to_string()).unwrap().answer().unwrap()
    }

    pub(crate) fn call(&self, tool: &str, arguments: Value) -> Answer {
        self.post("/v1/calls", json!({"tool": tool, "arguments": arguments}))
    }

    /// Makes a call, and leaves its answer unread.
    pub(crate) fn begin_call(&self, tool: &str, arguments: Value) -> io::Result<Unanswered> {
        self.begin("POST", "/v1/calls", &json!({"tool": tool, "arguments": arguments}).to_string())
    }

    pub(crate) fn preview(&self, tool: &str, arguments: Value) -> Answer {
        self.post("/v1/preview", json!({"tool": tool, "arguments": arguments}))
    }

    pub(crate) fn show(&self, id: &str) -> Answer {
        self.get(&format!("/v1/calls/{id}"))
    }

    /// The call once it is final.
    pub(crate) fn outcome(&self, id: &str) -> Answer {
        self.get(&format!("/v1/calls/{id}?wait={}", PATIENCE.as_secs() / 2))
    }

    #[track_caller]
    pub(crate) fn await_state(&self, id: &str, state: &str) -> Answer {
        eventually(state, || Some(self.show(id)).filter(|call| call["state"] == state))
    }

    /// `approve`, `reject`, `cancel` or `resolve`.
    pub(crate) fn act(&self, command: &str, id: &str, body: Value) -> Answer {
        self.post(&format!("/v1/calls/{id}/{command}"), body)
    }

    pub(crate) fn approve(&self, held: &Answer) -> Answer {
        self.act("approve", held.id(), json!({"digest": held["approval"]["digest"]}))
    }

    pub(crate) fn plan(&self, plan: &Answer) -> Answer {
        self.get(&format!("/v1/plans/{}", plan.id()))
    }

    /// The plan once it is final.
    pub(crate) fn plan_outcome(&self, plan: &Answer) -> Answer {
        self.get(&format!("/v1/plans/{}?wait={}", plan.id(), PATIENCE.as_secs() / 2))
    }

    pub(crate) fn approve_plan(&self, plan: &Answer) -> Answer {
        let digest = json!({"digest": plan["approval"]["digest"]});
        self.post(&format!("/v1/plans/{}/approve", plan.id()), digest)
    }

    /// The call that waits for a person, once there is one.
    pub(crate) fn await_held(&self) -> Answer {
        let id = |page: Answer| Some(page["calls"][0]["id"].as_str()?.to_owned());
        self.show(&eventually("a held call", || id(self.get("/v1/calls?state=pending"))))
    }

    /// Every call that it can see, the newest first.
    pub(crate) fn calls(&self) -> Vec<Value> {
        let (mut calls, mut page) = (Vec::new(), self.get("/v1/calls"));
        loop {
            calls.extend_from_slice(page["calls"].as_array().unwrap());
            let Some(cursor) = page["next_cursor"].as_str() else { return calls };
            page = self.get(&format!("/v1/calls?cursor={cursor}"));
        }
    }

    pub(crate) fn begin(&self, method: &str, path: &str, body: &str) -> io::Result<Unanswered> {
        self.with("content-length", body.len().to_string()).begin_unframed(method, path, body)
    }

    /// Leaves it to the caller to say where the body ends.
    #[expect(clippy::disallowed_methods, reason = "a test dials the gate that it started")]
    pub(crate) fn begin_unframed(
        &self,
        method: &str,
        path: &str,
        body: &str,
    ) -> io::Result<Unanswered> {
        let mut headers = self.with("host", self.address.to_string()).headers;
        if headers.iter().all(|(name, _)| *name != "content-type") {
            headers.push(("content-type", "application/json".into()));
        }
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let request = wire::head(&format!("{method} {path} HTTP/1.1"), &headers) + body;
        // A gate may refuse a request without reading all of it, and its answer is still there.
        let _ = stream.write_all(request.as_bytes());
        Ok(Unanswered(stream))
    }
}

/// A request that has been written. Dropping it hangs up.
pub(crate) struct Unanswered(TcpStream);

impl Unanswered {
    /// Writes more of the body.
    pub(crate) fn and(mut self, rest: impl AsRef<[u8]>) -> Self {
        let _ = self.0.write_all(rest.as_ref());
        self
    }

    #[track_caller]
    pub(crate) fn events(self) -> Events {
        let mut reader = BufReader::new(self.0);
        let head = Message::read_head(&mut reader).unwrap();
        assert_eq!(head.header("transfer-encoding"), Some("chunked"), "{head:?}");
        Events { head, is_complete: false, reader, unread: String::new() }
    }

    pub(crate) fn answer(self) -> io::Result<Answer> {
        let message = Message::read(&mut BufReader::new(self.0))?;
        Ok(Answer { status: message.line[..3].parse().unwrap(), json: message.json(), message })
    }
}

/// An answer that is a stream. It yields each event as it comes, and dropping it hangs up.
pub(crate) struct Events {
    pub(crate) head: Message,
    /// It has ended as HTTP says, and not by breaking.
    pub(crate) is_complete: bool,
    reader: BufReader<TcpStream>,
    unread: String,
}

impl Iterator for Events {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        while !self.unread.contains("\n\n") && !self.is_complete {
            let chunk = wire::chunk(&mut self.reader).ok()?;
            self.is_complete = chunk.is_empty();
            self.unread += &chunk;
        }
        let event: String = self.unread.drain(..self.unread.find("\n\n")? + 2).collect();
        Some(event.trim_end().to_owned())
    }
}

/// The gate's answer, which can be indexed like its JSON.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) message: Message,
    json: Value,
}

impl Answer {
    #[track_caller]
    pub(crate) fn id(&self) -> &str {
        self.text("/id")
    }

    /// Asserts that this is a call in `state`, with the HTTP status that goes with it.
    #[track_caller]
    pub(crate) fn is(self, state: &str, delivery: &str) -> Self {
        let is_open = ["pending", "ready", "sending", "unknown"].contains(&state);
        let found = (self.status, self.text("/state"), self.text("/delivery"));
        assert_eq!(found, (if is_open { 202 } else { 200 }, state, delivery), "{}", self.json);
        self
    }

    #[track_caller]
    pub(crate) fn held(self) -> Self {
        self.is("pending", "not_sent")
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        self.is("succeeded", "response_received")
    }

    /// Asserts that this is a plan in `state`, with the HTTP status that goes with it.
    #[track_caller]
    pub(crate) fn plan_is(self, state: &str) -> Self {
        let status = if ["pending", "running", "paused"].contains(&state) { 202 } else { 200 };
        assert_eq!((self.status, self.text("/state")), (status, state), "{}", self.json);
        self
    }

    /// This field of each of a plan's calls.
    pub(crate) fn steps(&self, field: &str) -> Vec<&str> {
        self["calls"].as_array().unwrap().iter().map(|it| it[field].as_str().unwrap()).collect()
    }

    /// Asserts that this is `earlier` again, and says so.
    #[track_caller]
    pub(crate) fn replays(self, earlier: &Self) -> Self {
        assert_eq!((self.id(), &self["replayed"]), (earlier.id(), &json!(true)), "{}", self.json);
        self
    }

    /// Asserts that this is a refusal, and no call.
    #[track_caller]
    pub(crate) fn refused(self, status: u16, code: &str) -> Self {
        let found = (self.status, self.text("/error/code"), self.get("id"));
        assert_eq!(found, (status, code, None), "{}", self.json);
        self
    }

    /// Asserts that the error's message holds `words`.
    #[track_caller]
    pub(crate) fn saying(self, words: &str) -> Self {
        assert!(self.text("/error/message").contains(words), "no `{words}` in {}", self.json);
        self
    }

    #[track_caller]
    pub(crate) fn text(&self, pointer: &str) -> &str {
        let text = self.pointer(pointer).and_then(Value::as_str);
        let Some(text) = text else { panic!("no text at {pointer} in {:?}", self.message) };
        text
    }
}

impl Deref for Answer {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.json
    }
}
