//! The service behind the gate. It does as its script says, and keeps what it was sent.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use super::wait::{Latch, eventually};
use super::wire::{self, Message};

type Script = Arc<dyn Fn(&Message) -> Reply + Send + Sync>;

pub(crate) struct Upstream {
    socket: Socket,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    script: Mutex<Option<Script>>,
    connections: AtomicUsize,
    deliveries: Mutex<Vec<Message>>,
}

impl Upstream {
    /// Until it gets a script, it answers `{"delivery": N}`, counting from 1.
    pub(crate) fn up() -> Self {
        let upstream = Self::down();
        upstream.listen(None);
        upstream
    }

    /// It refuses connections, yet owns its port, so that no other test can be given that.
    pub(crate) fn down() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        Self { socket, seen: Arc::default() }
    }

    pub(crate) fn listen(&self, tls: Option<ServerConfig>) {
        self.socket.listen(128).unwrap();
        let listener = TcpListener::from(self.socket.try_clone().unwrap());
        let (seen, tls) = (Arc::clone(&self.seen), tls.map(Arc::new));
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                seen.connections.fetch_add(1, Ordering::SeqCst);
                let (seen, tls) = (Arc::clone(&seen), tls.clone());
                let _ = stream.set_nodelay(true);
                thread::spawn(move || match tls {
                    Some(tls) => {
                        seen.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream))
                    }
                    None => seen.serve(stream),
                });
            }
        });
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap().as_socket().unwrap()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// The script runs once a request has been counted as delivered, and may block.
    pub(crate) fn script(&self, script: impl Fn(&Message) -> Reply + Send + Sync + 'static) {
        *self.seen.script.lock() = Some(Arc::new(script));
    }

    pub(crate) fn always(&self, reply: Reply) {
        self.script(move |_| reply.clone());
    }

    /// Takes each request, and keeps its 200 back until the latch is opened.
    pub(crate) fn stall(&self) -> Latch {
        let latch = Latch::default();
        let stall = latch.clone();
        self.script(move |_| {
            stall.wait();
            Reply::json(200, json!({"late": true}))
        });
        latch
    }

    /// Answers with a stream, whose `rest` is kept back until the latch is opened.
    pub(crate) fn stream(&self, first: &str, rest: &str) -> Latch {
        let (latch, length) = (Latch::default(), Some(first.len() + rest.len()));
        let rest = Some((latch.clone(), rest.to_owned()));
        self.always(Reply { length, rest, ..Reply::events(first) });
        latch
    }

    pub(crate) fn connections(&self) -> usize {
        self.seen.connections.load(Ordering::SeqCst)
    }

    pub(crate) fn count(&self) -> usize {
        self.seen.deliveries.lock().len()
    }

    pub(crate) fn deliveries(&self) -> Vec<Message> {
        self.seen.deliveries.lock().clone()
    }

    /// The ids that came as `Idempotency-Key`, in order of arrival.
    pub(crate) fn delivered_calls(&self) -> Vec<String> {
        let id = |request: &Message| request.header("idempotency-key").unwrap_or("none").to_owned();
        self.deliveries().iter().map(id).collect()
    }

    #[track_caller]
    pub(crate) fn only_delivery(&self) -> Message {
        let mut deliveries = self.deliveries();
        assert_eq!(deliveries.len(), 1, "{deliveries:#?}");
        deliveries.remove(0)
    }

    #[track_caller]
    pub(crate) fn await_count(&self, count: usize) {
        eventually("a delivery", || (self.count() >= count).then_some(()));
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Seen {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = Message::read(&mut stream)?;
            let number = {
                let mut deliveries = self.deliveries.lock();
                deliveries.push(request.clone());
                deliveries.len()
            };
            let script = self.script.lock().clone();
            let reply = script
                .map_or_else(|| Reply::json(200, json!({"delivery": number})), |it| it(&request));
            let Some(status) = reply.status else { return Ok(()) };

            let mut headers = reply.headers;
            headers.extend(reply.length.map(|length| ("content-length", length.to_string())));
            let writer = stream.get_mut();
            writer.write_all(wire::head(&format!("HTTP/1.1 {status} X"), &headers).as_bytes())?;
            writer.write_all(&reply.body)?;
            writer.flush()?;
            if let Some((latch, rest)) = reply.rest {
                latch.wait();
                writer.write_all(rest.as_bytes())?;
            }
            if reply.then_close {
                return Ok(());
            }
        }
    }
}

/// What the upstream does with a request that it has read.
#[derive(Clone, Default)]
pub(crate) struct Reply {
    status: Option<u16>,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
    length: Option<usize>,
    rest: Option<(Latch, String)>,
    then_close: bool,
}

impl Reply {
    pub(crate) fn hang_up() -> Self {
        Self::default()
    }

    pub(crate) fn json(status: u16, body: Value) -> Self {
        Self::bytes(status, "application/json", body.to_string())
    }

    pub(crate) fn events(text: &str) -> Self {
        Self::bytes(200, "text/event-stream", text)
    }

    pub(crate) fn bytes(status: u16, media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { status: Some(status), length: Some(body.len()), body, ..Self::default() }
            .header("content-type", media_type)
    }

    pub(crate) fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(crate) fn size(&self) -> usize {
        self.body.len()
    }

    pub(crate) fn gzipped(self) -> Self {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.body).unwrap();
        let body = encoder.finish().unwrap();
        Self { length: Some(body.len()), body, ..self }.header("content-encoding", "gzip")
    }

    /// Sends the body this many times over. Gzip reads that as one long stream.
    pub(crate) fn repeated(self, times: usize) -> Self {
        let body = self.body.repeat(times);
        Self { length: Some(body.len()), body, ..self }
    }

    /// Announces no length, and ends the body by closing.
    pub(crate) fn streamed(self) -> Self {
        Self { length: None, then_close: true, ..self }
    }

    /// Announces more than it sends, and falls silent.
    pub(crate) fn unfinished(self) -> Self {
        Self { length: Some(self.body.len() + 1), ..self }
    }

    /// Announces more than it sends, and closes.
    pub(crate) fn cut_off(self) -> Self {
        Self { then_close: true, ..self.unfinished() }
    }
}
