//! Passing a server's reply on to git as it comes, with no secret in its text.

use effectgate_core::error::{Code, Error, error};
use effectgate_core::secret::Scrubber;
use gix_packetline::decode::{PacketLineOrWantedSize, hex_prefix};

use super::packet;
use super::repository::Service;

/// What the gate can do in a push, if the server can.
const PUSH_CAPABILITIES: [&str; 7] =
    ["agent", "atomic", "delete-refs", "object-format", "ofs-delta", "push-options", "quiet"];

/// What the gate does itself. With `no-thin`, a pack has the base of each delta, so the gate can read all of it.
const OWN_CAPABILITIES: [&str; 3] = ["report-status", "side-band-64k", "no-thin"];

/// The bytes that have a packet's length.
const PREFIX: usize = 4;

/// Follows the packets of one reply. It holds at most one, and none of a pack.
pub(super) struct Relay {
    service: Service,
    scrubber: Scrubber,
    /// The part of a packet that has come so far.
    held: Vec<u8>,
    /// How many of the next bytes are a pack's, which is compressed and cannot be searched.
    of_pack: usize,
}

impl Relay {
    pub(super) fn new(service: Service, scrubber: Scrubber) -> Self {
        Self { service, scrubber, held: Vec::new(), of_pack: 0 }
    }

    /// What can be passed on once these further bytes have come.
    pub(super) fn pass(&mut self, mut bytes: &[u8]) -> Result<Vec<u8>, Error> {
        let mut out = Vec::with_capacity(bytes.len());
        while !bytes.is_empty() {
            let wanted = if self.of_pack > 0 { self.of_pack } else { self.lacking(&mut out)? };
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.of_pack > 0 {
                self.of_pack -= part.len();
                out.extend_from_slice(part);
            } else {
                self.held.extend_from_slice(part);
                self.lacking(&mut out)?;
            }
        }
        Ok(out)
    }

    /// Passes on what is held if that is all that must be seen of a packet, and else says how much more must be.
    fn lacking(&mut self, out: &mut Vec<u8>) -> Result<usize, Error> {
        let Some((prefix, data)) = self.held.split_at_checked(PREFIX) else {
            return Ok(PREFIX - self.held.len());
        };
        match hex_prefix(prefix) {
            // A client that asks for no bands gets the pack bare, to the end of the reply.
            _ if prefix == b"PACK" => self.of_pack = usize::MAX,
            Ok(PacketLineOrWantedSize::Line(_)) => {}
            Ok(PacketLineOrWantedSize::Wanted(_)) if data.is_empty() => return Ok(1),
            Ok(PacketLineOrWantedSize::Wanted(size)) if data == [1] => {
                self.of_pack = usize::from(size) - 1
            }
            Ok(PacketLineOrWantedSize::Wanted(size)) if data.len() < size.into() => {
                return Ok(usize::from(size) - data.len());
            }
            Ok(PacketLineOrWantedSize::Wanted(_)) => {
                packet::write(out, self.text(data));
                self.held.clear();
            }
            Err(_) => {
                return Err(error(
                    Code::UpstreamError,
                    "the git server's reply is not in git's protocol",
                ));
            }
        }
        out.append(&mut self.held);
        Ok(0)
    }

    fn text(&self, line: &[u8]) -> Vec<u8> {
        let line = self.scrubber.bytes(line);
        let first_ref = line
            .iter()
            .position(|byte| *byte == 0)
            .filter(|_| self.service == Service::ReceivePack);
        let Some((named, listed)) = first_ref.map(|end| line.split_at(end + 1)) else {
            return line.into_owned();
        };
        let listed = String::from_utf8_lossy(listed);
        let is_known =
            |it: &&str| it.split('=').next().is_some_and(|name| PUSH_CAPABILITIES.contains(&name));
        let capabilities: Vec<_> =
            listed.split_whitespace().filter(is_known).chain(OWN_CAPABILITIES).collect();
        [named, capabilities.join(" ").as_bytes(), b"\n"].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_scrubbed_and_a_pack_is_left_whole_wherever_the_reply_is_cut() {
        let reply = |secret: &str| {
            let mut reply = Vec::new();
            packet::write(&mut reply, format!("\x02hello {secret}"));
            reply.extend(packet::DELIMITER);
            packet::write(&mut reply, "\x01PACK hunter2-hunter2");
            packet::write(&mut reply, "\x01");
            packet::write(&mut reply, format!("ERR {secret}"));
            [&reply, packet::FLUSH, b"PACK zzzz"].concat()
        };
        for size in 1..60 {
            let mut relay = Relay::new(Service::UploadPack, Scrubber::listing(["hunter2-hunter2"]));
            let passed: Vec<_> = reply("hunter2-hunter2")
                .chunks(size)
                .flat_map(|it| relay.pass(it).unwrap())
                .collect();
            assert_eq!(passed, reply(effectgate_core::secret::REDACTED), "{size}");
        }
    }
}
