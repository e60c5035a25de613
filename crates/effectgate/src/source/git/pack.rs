//! Checking that a pack is whole, and that it holds no more than a repository would.

use std::path::PathBuf;

use bytes::Bytes;
use effectgate_core::error::{Code, Error, with_hint};
use gix_object::Kind;
use gix_pack::data::entry::Header;
use gix_pack::data::{File, header};
use gix_zlib::{Decompress, FlushDecompress, Status};

/// The most bytes of one push, and of one object in it when that is expanded.
pub(super) const MAX_BYTES: usize = 256 << 20;
const MAX_OBJECT_BYTES: u64 = 512 << 20;

const MAX_OBJECTS: u32 = 2_000_000;

/// The most that a pack's entries come to when they are decompressed, and when their deltas are applied too.
const MAX_INFLATED: u64 = 1 << 30;
const MAX_EXPANDED: u64 = 16 << 30;

/// Git makes no longer chain of deltas.
const MAX_CHAIN: u16 = 4095;

/// A pack that has been read to its end.
pub(super) struct Pack {
    pub(super) file: File<Bytes>,
    pub(super) entries: Vec<Entry>,
}

/// One object of a pack.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) offset: u64,
    /// None for a delta whose base is named by its id.
    pub(super) kind: Option<Kind>,
    /// The object's size, once any delta has been applied.
    pub(super) size: u64,
    /// How many deltas it is from a whole object.
    chain: u16,
}

impl Pack {
    /// Decompresses each entry, into a small buffer. It applies no delta. It blocks.
    pub(super) fn read(bytes: Bytes, hash: gix_hash::Kind) -> Result<Self, Error> {
        let file = File::from_data(bytes.clone(), PathBuf::new(), hash)
            .map_err(|_| corrupt("it has no header"))?;
        if file.num_objects() > MAX_OBJECTS {
            return Err(too_large(&format!("has more than {MAX_OBJECTS} objects")));
        }
        let contents = &bytes[..file.pack_end()];
        let mut hasher = gix_hash::hasher(hash);
        hasher.update(contents);
        if hasher.try_finalize().ok() != Some(file.checksum()) {
            return Err(corrupt("its checksum is wrong"));
        }

        let mut scan = Scan {
            contents,
            zlib: Decompress::new(),
            buffer: vec![0; 64 << 10],
            entries: Vec::new(),
            inflated: 0,
            expanded: 0,
        };
        let mut offset = header::SIZE as u64;
        for _ in 0..file.num_objects() {
            let entry =
                file.entry(offset).map_err(|_| corrupt("an object's header is malformed"))?;
            offset = scan.add(offset, &entry)?;
        }
        if offset != contents.len() as u64 {
            return Err(corrupt("it does not end with its last object"));
        }
        Ok(Self { entries: scan.entries, file })
    }
}

/// One pass over a pack.
struct Scan<'a> {
    contents: &'a [u8],
    zlib: Decompress,
    buffer: Vec<u8>,
    entries: Vec<Entry>,
    inflated: u64,
    expanded: u64,
}

impl Scan<'_> {
    /// Checks the entry at `offset`, and gives the offset of the next.
    fn add(&mut self, offset: u64, entry: &gix_pack::data::Entry) -> Result<u64, Error> {
        let stored = entry.decompressed_size;
        self.inflated = self.inflated.saturating_add(stored);
        check_size(stored)?;
        if self.inflated > MAX_INFLATED {
            return Err(too_large(&format!(
                "decompresses to more than {} GiB",
                MAX_INFLATED >> 30
            )));
        }
        let (start, end) = self
            .inflate(entry.data_offset, stored)
            .ok_or_else(|| corrupt("an object cannot be decompressed"))?;
        let size = if entry.header.is_delta() { size_after(&start) } else { Some(stored) };
        let size = size.ok_or_else(|| corrupt("a delta is malformed"))?;
        check_size(size)?;
        self.expanded += size;
        if self.expanded > MAX_EXPANDED {
            return Err(too_large(&format!("expands to more than {} GiB", MAX_EXPANDED >> 30)));
        }

        let (kind, chain) = match entry.header {
            Header::OfsDelta { base_distance } => {
                let base = offset.checked_sub(base_distance);
                let base = base
                    .and_then(|base| self.entries.binary_search_by_key(&base, |it| it.offset).ok());
                let base = self.entries[base.ok_or_else(|| corrupt("a delta has no base"))?];
                (base.kind, base.chain + 1)
            }
            other => (other.as_kind(), 0),
        };
        if chain > MAX_CHAIN {
            return Err(too_large(&format!("has a chain of more than {MAX_CHAIN} deltas")));
        }
        self.entries.push(Entry { offset, kind, size, chain });
        Ok(end)
    }

    /// The first bytes of the stream at `offset`, and where the stream ends, if it has exactly `size` bytes.
    fn inflate(&mut self, offset: u64, size: u64) -> Option<(Vec<u8>, u64)> {
        let (Self { contents, zlib, buffer, .. }, mut start) = (self, Vec::new());
        zlib.reset();
        loop {
            let (read, written) = (zlib.total_in(), zlib.total_out());
            let input = contents.get(usize::try_from(offset + read).ok()?..)?;
            let status = zlib.decompress(input, buffer, FlushDecompress::None).ok()?;
            if written == 0 {
                start = buffer[..zlib.total_out().min(20) as usize].to_vec();
            }
            if status == Status::StreamEnd {
                return (zlib.total_out() == size).then(|| (start, offset + zlib.total_in()));
            }
            if zlib.total_out() > size || (read, written) == (zlib.total_in(), zlib.total_out()) {
                return None;
            }
        }
    }
}

/// The size of what a delta makes. A delta begins with its base's size and then that, each in groups of seven bits.
fn size_after(delta: &[u8]) -> Option<u64> {
    let is_last = |byte: &u8| byte & 0x80 == 0;
    let size = delta.split_inclusive(is_last).nth(1).filter(|it| it.last().is_some_and(is_last))?;
    Some(
        size.iter()
            .rev()
            .fold(0_u64, |size, byte| size.saturating_mul(0x80) | u64::from(byte & 0x7f)),
    )
}

fn check_size(size: u64) -> Result<(), Error> {
    match size <= MAX_OBJECT_BYTES {
        true => Ok(()),
        false => {
            Err(too_large(&format!("has an object of more than {} MiB", MAX_OBJECT_BYTES >> 20)))
        }
    }
}

fn corrupt(why: &str) -> Error {
    with_hint(
        Code::BadRequest,
        format!("the pack is corrupt: {why}"),
        "Nothing was sent. Check the repository with `git fsck`.",
    )
}

fn too_large(how: &str) -> Error {
    let hint = "Nothing was sent. Fetch first, so that git sends only what is new; or push fewer commits at a time.";
    with_hint(Code::TooLarge, format!("the pack {how}"), hint)
}
