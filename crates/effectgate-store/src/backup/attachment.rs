//! A stream of bytes inside a backup, for what the gate keeps outside its database.
//!
//! It is stored in numbered chunks, each sealed with the master key, so memory does not grow with it. An
//! empty chunk ends it, so a lost tail is noticed.

use std::io::{self, BufWriter, Cursor, Read, Write};

use crate::driver::{Transaction, statement};
use crate::error::{DbError, DbResult};
use crate::seal::MasterKey;
use crate::tables;

const CHUNK_BYTES: usize = 256 << 10;

/// Stores what `fill` writes. The outer error is the backup's, and the inner one is `fill`'s own.
pub(super) fn write(
    backup: &mut Transaction<'_>,
    key: &MasterKey,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> DbResult<io::Result<()>> {
    backup.query(statement!(
        "CREATE TABLE backup_attachment (number INTEGER PRIMARY KEY, sealed BLOB NOT NULL) STRICT"
    ))?;
    let mut chunks = Chunks { backup, key, next: 0, error: None };
    let filled = {
        let mut buffered = BufWriter::with_capacity(CHUNK_BYTES, &mut chunks);
        fill(&mut buffered).and_then(|()| buffered.flush())
    };
    match chunks.error.take() {
        Some(error) => Err(error),
        None => chunks.put(&[]).map(|()| filled),
    }
}

/// Has `take` read the stream, and checks whatever it leaves unread. The errors are as in [`write`].
pub(super) fn read<T>(
    backup: &mut Transaction<'_>,
    key: &MasterKey,
    take: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> DbResult<io::Result<T>> {
    let chunks = Chunks { backup, key, next: 0, error: None };
    let mut reader = ChunkReader { chunks, current: Cursor::default(), has_ended: false };
    let taken =
        take(&mut reader).and_then(|taken| io::copy(&mut reader, &mut io::sink()).map(|_| taken));
    reader.chunks.error.map_or(Ok(taken), Err)
}

struct Chunks<'a, 't> {
    backup: &'a mut Transaction<'t>,
    key: &'a MasterKey,
    next: i64,
    /// What has failed in the backup. Whoever uses the stream sees only an `io::Error`.
    error: Option<DbError>,
}

impl Chunks<'_, '_> {
    fn put(&mut self, plain: &[u8]) -> DbResult<()> {
        let sealed = self.key.seal(&self.row(), plain)?;
        let insert = "INSERT INTO backup_attachment VALUES (?1, ?2)";
        self.backup.query(statement!(insert, self.next, &sealed[..]))?;
        self.next += 1;
        Ok(())
    }

    fn get(&mut self) -> DbResult<Vec<u8>> {
        let select = "SELECT sealed FROM backup_attachment WHERE number = ?1";
        let sealed = tables::sealed(self.backup.query(statement!(select, self.next))?)?;
        let sealed = sealed.ok_or_else(|| DbError::other(format!("{} is missing", self.row())))?;
        let plain = self.key.unseal(&self.row(), &sealed)?;
        self.next += 1;
        Ok(plain)
    }

    /// The name that a chunk is sealed under. It is part of the format: the chunk opens under no other name.
    fn row(&self) -> String {
        format!("chunk {} of the backup's files", self.next)
    }

    fn fail(&mut self, error: DbError) -> io::Error {
        io::Error::other(self.error.get_or_insert(error).cause())
    }
}

impl Write for Chunks<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !chunk.is_empty() {
            self.put(chunk).map_err(|error| self.fail(error))?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader<'a, 't> {
    chunks: Chunks<'a, 't>,
    current: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Read for ChunkReader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.has_ended && self.current.position() == self.current.get_ref().len() as u64 {
            let chunk = self.chunks.get().map_err(|error| self.chunks.fail(error))?;
            self.has_ended = chunk.is_empty();
            self.current = Cursor::new(chunk);
        }
        self.current.read(buffer)
    }
}
