//! Just enough HTTP/1.1, written apart from the gate's own so that nothing is retried or mended.

use std::fmt;
use std::io::{self, BufRead};

use serde_json::Value;

/// A request or a reply, as it came off the wire.
#[derive(Clone)]
pub(crate) struct Message {
    /// The first line, less the protocol's version: `POST /refunds`, or `200 OK`.
    pub(crate) line: String,
    headers: Vec<(String, String)>,
    pub(crate) bytes: Vec<u8>,
    /// The bytes, as far as they are text.
    pub(crate) body: String,
}

impl Message {
    pub(super) fn read_head(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = reader.by_ref().lines();
        let mut next = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        let line = next()?.replace("HTTP/1.1", "").trim().to_owned();
        let mut message =
            Self { line, headers: Vec::new(), bytes: Vec::new(), body: String::new() };
        while let Some((name, value)) = next()?.split_once(':') {
            message.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        Ok(message)
    }

    pub(super) fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self::read_head(reader)?;
        assert_eq!(message.header("transfer-encoding"), None, "chunks are not understood here");
        let mut body = vec![0; message.header("content-length").map_or(0, |n| n.parse().unwrap())];
        reader.read_exact(&mut body)?;
        (message.body, message.bytes) = (String::from_utf8_lossy(&body).into_owned(), body);
        Ok(message)
    }

    /// The header with this lower-case name, which must not come twice.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut found = self.headers.iter().filter(|(key, _)| key == name);
        let first = found.next();
        assert_eq!(found.next(), None, "a second `{name}`");
        first.map(|(_, value)| value.as_str())
    }

    /// The body; null if it is not JSON.
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?} {:?}", self.line, self.headers, self.body)
    }
}

/// The next chunk of a body, which is empty at its end.
pub(super) fn chunk(reader: &mut impl BufRead) -> io::Result<String> {
    let size = reader.by_ref().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut bytes = vec![0; usize::from_str_radix(&size, 16).unwrap() + 2];
    reader.read_exact(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[..bytes.len() - 2]).into_owned())
}

pub(super) fn head(line: &str, headers: &[(&str, String)]) -> String {
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    format!("{line}\r\n{headers}\r\n")
}
