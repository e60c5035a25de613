//! Git's framing, in which each packet begins with its length.

use effectgate_core::error::{Code, Error, error};
use gix_packetline::blocking_io::encode::{band_to_write, data_to_write};
use gix_packetline::decode::{Stream, streaming};
pub(super) use gix_packetline::{Channel, PacketLineRef as Packet};

/// Ends a list of packets, and a section within one.
pub(super) const FLUSH: &[u8] = b"0000";
pub(super) const DELIMITER: &[u8] = b"0001";

/// The most that one packet carries, less the byte that names its band.
const MAX_DATA: usize = 65515;

/// Reads packets from the front of some bytes.
pub(super) struct Packets<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Packets<'a> {
    type Item = Result<Packet<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let rest = std::mem::take(&mut self.0);
        match streaming(rest) {
            _ if rest.is_empty() => None,
            Ok(Stream::Complete { line, bytes_consumed }) => {
                self.0 = &rest[bytes_consumed..];
                Some(Ok(line))
            }
            _ => Some(Err(malformed())),
        }
    }
}

impl<'a> Packets<'a> {
    /// The lines up to the next flush, without their line feeds.
    pub(super) fn section(&mut self) -> Result<Vec<&'a [u8]>, Error> {
        let mut lines = Vec::new();
        loop {
            match self.next().ok_or_else(malformed)?? {
                Packet::Data(line) => lines.push(line.strip_suffix(b"\n").unwrap_or(line)),
                Packet::Flush => return Ok(lines),
                Packet::Delimiter | Packet::ResponseEnd => return Err(malformed()),
            }
        }
    }
}

/// The bands of a reply: what it is about, and what its server says to a person.
#[derive(Default)]
pub(super) struct Bands {
    pub(super) data: Vec<u8>,
    pub(super) messages: Vec<u8>,
}

impl Bands {
    /// Packets that are in no band are left out. What comes before a fault is kept.
    pub(super) fn of(reply: &[u8]) -> Self {
        let mut bands = Self::default();
        for packet in Packets(reply).map_while(Result::ok) {
            match packet.as_slice() {
                Some([1, data @ ..]) => bands.data.extend_from_slice(data),
                Some([2 | 3, text @ ..] | [b'E', b'R', b'R', b' ', text @ ..]) => {
                    bands.messages.extend_from_slice(text)
                }
                _ => {}
            }
        }
        bands
    }
}

/// Adds a packet with `data`, or with as much of it as one can carry.
pub(super) fn write(out: &mut Vec<u8>, data: impl AsRef<[u8]>) {
    let data = data.as_ref();
    // It fails only for no data, which needs no packet.
    let _ = data_to_write(&data[..data.len().min(MAX_DATA + 1)], out);
}

/// Adds `data` in one band, in as many packets as that takes.
pub(super) fn write_band(out: &mut Vec<u8>, band: Channel, data: &[u8]) {
    data.chunks(MAX_DATA).for_each(|chunk| drop(band_to_write(band, chunk, &mut *out)));
}

pub(super) fn malformed() -> Error {
    error(Code::BadRequest, "this is not git's protocol: a packet is malformed or cut off")
}
