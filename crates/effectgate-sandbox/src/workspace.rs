//! The folder that lasts, and reading it.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::schema::Fault;
use effectgate_core::text::clip;
use regex::RegexBuilder;
use serde_json::{Value, json};

use crate::folder::{self, Folder, Item};
use crate::path::{PathError, relative};

/// The most of a file that one read gives.
const PAGE: u64 = 48 << 10;

const MAX_LISTED: usize = 1000;
const MAX_MATCHES: usize = 200;

/// The largest file that is searched, and the most characters that are shown of a line.
const MAX_SEARCHED: u64 = 4 << 20;
const MAX_LINE: usize = 300;

/// How much of a line is searched, and how long a search goes on.
const MAX_SEARCHED_LINE: usize = 8 << 10;
const SEARCH_TIME: Duration = Duration::from_secs(10);

/// The most memory that a compiled pattern may take.
const MAX_PATTERN: usize = 1 << 20;

/// How large a workspace may be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quota {
    /// The bytes of the workspace's files.
    pub bytes: u64,
    /// The workspace's files, folders and links.
    pub files: u64,
}

impl Quota {
    pub(crate) fn covers(self, used: Self) -> bool {
        used.bytes <= self.bytes && used.files <= self.files
    }

    pub(crate) fn with(self, item: &Item) -> Self {
        Self { bytes: self.bytes + item.bytes(), files: self.files + 1 }
    }
}

/// One agent's workspace. Every method blocks.
#[derive(Clone, Debug)]
pub struct Workspace {
    /// The workspace's folder, which is made when it is first needed.
    pub path: PathBuf,
    /// How large the workspace may be.
    pub quota: Quota,
}

impl Workspace {
    /// A part of a file, from the byte `offset`.
    pub fn read(&self, path: &str, offset: u64) -> Result<Value, Error> {
        let top = self.open()?;
        let read = || {
            let (mut file, mut page) = (top.file(&relative(path)?)?, Vec::new());
            let bytes = file.metadata()?.len();
            file.seek(SeekFrom::Start(offset.min(bytes)))?;
            file.take(PAGE).read_to_end(&mut page)?;
            Ok((page, bytes))
        };
        let (page, bytes) = read().map_err(|flaw: PathError| flaw.refusal(path))?;
        // A page may end within a character.
        let whole = match str::from_utf8(&page) {
            Err(cut) if cut.error_len().is_none() && page.len() as u64 == PAGE => {
                &page[..cut.valid_up_to()]
            }
            _ => &page,
        };
        let next_offset =
            Some(offset.saturating_add(whole.len() as u64)).filter(|next| *next < bytes);
        let (form, contents) = match str::from_utf8(whole) {
            Ok(text) if !text.contains('\0') => ("text", text.to_owned()),
            _ => ("base64", BASE64_STANDARD.encode(whole)),
        };
        Ok(json!({"path": path, "bytes": bytes, "next_offset": next_offset, form: contents}))
    }

    /// What is at or below `path`.
    pub fn list(&self, path: &str) -> Result<Value, Error> {
        let top = self.open()?;
        let entry = |item: Item| {
            let kind = match item.kind() {
                kind if kind.is_file() => "file",
                kind if kind.is_dir() => "folder",
                kind if kind.is_symlink() => "link",
                _ => "other",
            };
            json!({"path": item.path.to_string_lossy(), "kind": kind, "bytes": item.bytes()})
        };
        let mut items = self.items(&top, path)?;
        let files: Value = items.by_ref().take(MAX_LISTED).map(entry).collect();
        Ok(json!({"files": files, "truncated": items.next().is_some()}))
    }

    /// The lines that match `pattern`, in the text files at or below `path`.
    pub fn search(&self, pattern: &str, path: &str) -> Result<Value, Error> {
        let pattern = RegexBuilder::new(pattern).size_limit(MAX_PATTERN).build();
        let pattern =
            pattern.map_err(|why| invalid_arguments(&[Fault::new("pattern", why.to_string())]))?;
        let top = self.open()?;
        let (deadline, mut matches, mut is_cut) = (Instant::now() + SEARCH_TIME, Vec::new(), false);
        let files = self.items(&top, path)?;
        'search: for item in files.filter(|item| (1..=MAX_SEARCHED).contains(&item.bytes())) {
            let text = top.file(&item.path).ok().and_then(|file| folder::text(file, MAX_SEARCHED));
            for (text, line) in text.unwrap_or_default().lines().zip(1..) {
                // A pattern cannot be interrupted within a line, so the line is what is bounded.
                let searched = &text[..text.floor_char_boundary(MAX_SEARCHED_LINE)];
                let is_match = pattern.is_match(searched);
                if Instant::now() >= deadline || (is_match && matches.len() == MAX_MATCHES) {
                    is_cut = true;
                    break 'search;
                } else if is_match {
                    let (path, text) = (item.path.to_string_lossy(), clip(text, MAX_LINE));
                    matches.push(json!({"path": path, "line": line, "text": text}));
                } else {
                    is_cut |= searched.len() < text.len();
                }
            }
        }
        Ok(json!({"matches": matches, "truncated": is_cut}))
    }

    pub(crate) fn open(&self) -> Result<Folder, Error> {
        std::fs::create_dir_all(&self.path).and_then(|()| Folder::open(&self.path)).map_err(|why| {
            let message = format!("the workspace cannot be opened: {why}");
            let hint = "The operator can check the source's `workspace`.";
            with_hint(Code::SandboxUnavailable, message, hint)
        })
    }

    /// What it holds now, counted only as far as its quota.
    pub(crate) fn usage(&self, top: &Folder) -> Quota {
        let items = top.walk(Path::new("")).flatten().take(self.quota.files as usize + 1);
        items.fold(Quota::default(), |used, item| used.with(&item))
    }

    fn items<'f>(
        &self,
        top: &'f Folder,
        path: &str,
    ) -> Result<impl Iterator<Item = Item> + use<'f>, Error> {
        let start =
            relative(path).and_then(|start| top.item(&start)).map_err(|flaw| flaw.refusal(path))?;
        let below = top.walk(&start.path).flatten().take(self.quota.files as usize);
        Ok(Some(start).filter(|start| !start.kind().is_dir()).into_iter().chain(below))
    }
}
