//! Keeping the head and the tail of a stream of any length.

use std::collections::VecDeque;

/// How many bytes are kept of each end.
const END: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Capture {
    /// How many more bytes than usual are kept of its beginning.
    more: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

/// A part of a stream.
pub(crate) struct Excerpt {
    pub(crate) text: String,
    /// Some of the stream was not kept.
    pub(crate) is_cut: bool,
    /// Where the next part begins.
    pub(crate) end: u64,
}

impl Capture {
    /// A capture that keeps a stream whole up to at least this length.
    pub(crate) fn keeping(bytes: usize) -> Self {
        Self { more: bytes.saturating_sub(2 * END), ..Self::default() }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (first, rest) = bytes.split_at(bytes.len().min(END + self.more - self.head.len()));
        self.head.extend(first);
        self.tail.extend(&rest[rest.len().saturating_sub(END)..]);
        self.tail.drain(..self.tail.len().saturating_sub(END));
    }

    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    /// What there is from the byte `start`. While the stream `is_open`, half a character waits for its rest.
    pub(crate) fn since(&self, start: u64, is_open: bool) -> Excerpt {
        let (start, tail_start) = (start.min(self.total), self.total - self.tail.len() as u64);
        let mut bytes = self.head.get(start as usize..).unwrap_or_default().to_vec();
        let missing = tail_start.saturating_sub(start.max(self.head.len() as u64));
        if missing > 0 {
            bytes.extend(format!("\n[… {missing} bytes cut …]\n").bytes());
        }
        bytes.extend(self.tail.range(start.saturating_sub(tail_start) as usize..));
        let last = bytes.utf8_chunks().last().map(|chunk| chunk.invalid()).unwrap_or_default();
        let is_unfinished =
            is_open && str::from_utf8(last).is_err_and(|it| it.error_len().is_none());
        let held = if is_unfinished { last.len() } else { 0 };
        let text = String::from_utf8_lossy(&bytes[..bytes.len() - held]).into_owned();
        Excerpt { text, is_cut: missing > 0, end: self.total - held as u64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_whole_up_to_the_limit_and_then_loses_its_middle() {
        let mut capture = Capture::default();
        capture.push(&[b'a'; END + 1]);
        capture.push(&[b'b'; END - 1]);
        let whole = capture.since(0, false);
        assert!(!whole.is_cut && whole.text.len() == 2 * END);

        capture.push(b"cd");
        let cut = capture.since(0, false);
        assert!(
            cut.is_cut && cut.text.contains("a\n[… 2 bytes cut …]\nb") && cut.text.ends_with("bcd")
        );
        let rest = capture.since(whole.end, false);
        assert_eq!((&*rest.text, rest.is_cut), ("cd", false));
        assert_eq!(capture.since(u64::MAX, false).text, "");
    }

    #[test]
    fn reading_on_splits_no_character() {
        let (mut capture, euro) = (Capture::default(), "€".as_bytes());
        capture.push(&euro[..2]);
        let first = capture.since(0, true);
        capture.push(&euro[2..]);
        assert_eq!(first.text + &capture.since(first.end, true).text, "€");
    }
}
