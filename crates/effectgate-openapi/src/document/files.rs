//! The other files that a description refers to, each loaded once and only when it is needed.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;

use url::Url;

use super::parse::{parse, unpack};
use super::{MAX_BYTES, Tree};

/// The most files that are asked for.
const MAX_FILES: usize = 20_000;

/// The size, unpacked or parsed, beyond which no more files are asked for.
const MAX_TOTAL_BYTES: usize = 256 << 20;

/// The least that a file counts for if it does not parse. Its aliases may have cost that much work.
const FAULTY_FILE_BYTES: usize = 8 << 20;

/// Fetches a file, or says why not.
pub(crate) type Load<'l> = &'l dyn Fn(&Url) -> Result<Vec<u8>, String>;

type Loaded = Result<Box<Tree>, String>;

pub(super) struct Files<'l> {
    load: Load<'l>,
    /// Never moved, so that one file can be added while others are borrowed.
    shelves: Box<[OnceCell<Loaded>]>,
    by_url: RefCell<HashMap<Url, usize>>,
    total_bytes: Cell<usize>,
}

impl<'l> Files<'l> {
    pub(super) fn new(load: Load<'l>) -> Self {
        let shelves = (0..MAX_FILES).map(|_| OnceCell::new()).collect();
        Self { load, shelves, by_url: RefCell::default(), total_bytes: Cell::new(0) }
    }

    pub(super) fn get(&self, url: &Url) -> Result<&Tree, String> {
        let mut by_url = self.by_url.borrow_mut();
        let index = by_url.get(url).copied().unwrap_or(by_url.len());
        let shelf = self.shelves.get(index).ok_or_else(|| {
            format!("the description has more than {MAX_FILES} files; bundle it into fewer")
        })?;
        let loaded = shelf.get_or_init(|| {
            by_url.insert(url.clone(), index);
            self.read(url)
        });
        loaded.as_deref().map_err(String::clone)
    }

    fn read(&self, url: &Url) -> Loaded {
        if self.total_bytes.get() > MAX_TOTAL_BYTES {
            let limit = MAX_TOTAL_BYTES >> 20;
            return Err(format!(
                "the description's files are over {limit} MiB in all; cut it down to the operations you need"
            ));
        }
        let bytes = (self.load)(url)?;
        let unpacked = unpack(&bytes);
        let size = unpacked.as_ref().map_or(MAX_BYTES, |bytes| bytes.len());
        let tree = unpacked.and_then(|bytes| parse(&bytes));
        let cost = size.max(tree.as_ref().map_or(FAULTY_FILE_BYTES, Tree::size_in_bytes));
        self.total_bytes.update(|total| total + cost);

        let mut tree = tree.map_err(|why| why.to_string())?;
        tree.location = Some(url.clone());
        Ok(Box::new(tree))
    }
}
