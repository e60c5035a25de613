//! Undoing one layer of the escapes that URLs, JSON and HTML put on text.

use std::ops::Range;

/// The longest escape that is recognised, which is a JSON surrogate pair.
pub(super) const LONGEST: usize = 12;

/// What begins an escape in a URL, in JSON and in HTML, and the line breaks.
const MARKS: &[u8] = b"%\\&\r\n";

const ENTITIES: [(&[u8], char); 5] =
    [(b"amp;", '&'), (b"lt;", '<'), (b"gt;", '>'), (b"quot;", '"'), (b"apos;", '\'')];

/// Text without its escapes, and the way back to where each byte came from.
pub(super) struct Unescaped {
    pub(super) bytes: Vec<u8>,
    /// For each escape, where it ends here and where it ended in the source.
    ends: Vec<(usize, usize)>,
}

enum Meaning {
    Byte(u8),
    Character(char),
    /// A line break, by which base64 is wrapped.
    Nothing,
}

impl Unescaped {
    /// None if `source` has no escapes.
    pub(super) fn of(source: &[u8]) -> Option<Self> {
        Self::by(MARKS, source)
    }

    /// `source` without one kind of escape, for each kind, if it has the marks of several. An encoder
    /// leaves the others' marks alone, so in HTML's `\&lt;` the backslash is only a backslash.
    pub(super) fn of_each_kind(source: &[u8]) -> impl Iterator<Item = Self> {
        let kinds: Vec<_> = MARKS[..3].chunks(1).filter(|it| source.contains(&it[0])).collect();
        let is_mixed = kinds.len() > 1;
        kinds.into_iter().filter(move |_| is_mixed).filter_map(|mark| Self::by(mark, source))
    }

    fn by(marks: &[u8], source: &[u8]) -> Option<Self> {
        let mut plain = Self { bytes: Vec::new(), ends: Vec::new() };
        let (mut copied, mut at) = (0, 0);
        while let Some(skipped) = source[at..].iter().position(|it| marks.contains(it)) {
            at += skipped;
            let Some((meaning, length)) = read(&source[at..]) else {
                at += 1;
                continue;
            };
            plain.bytes.extend_from_slice(&source[copied..at]);
            match meaning {
                Meaning::Byte(byte) => plain.bytes.push(byte),
                Meaning::Character(it) => plain.bytes.extend(it.encode_utf8(&mut [0; 4]).bytes()),
                Meaning::Nothing => {}
            }
            (copied, at) = (at + length, at + length);
            plain.ends.push((plain.bytes.len(), at));
        }
        (copied > 0).then(|| {
            plain.bytes.extend_from_slice(&source[copied..]);
            plain
        })
    }

    /// Where the byte at `at` began in the source.
    pub(super) fn start(&self, at: usize) -> usize {
        let passed = self.ends.partition_point(|(end, _)| *end <= at);
        self.ends[..passed].last().map_or(at, |(here, there)| there + (at - here))
    }

    /// What `span` was in the source, without any line breaks around it.
    pub(super) fn source(&self, span: Range<usize>, source: &[u8]) -> Range<usize> {
        let (start, end) = (self.start(span.start), self.start(span.end));
        let breaks = source[start..end].iter().rev().take_while(|it| b"\r\n".contains(it));
        start..end - breaks.count()
    }
}

/// Where an escape begins that the end of `text` may have cut short.
pub(super) fn cut_short(text: &[u8]) -> Option<usize> {
    let start = unfinished(text);
    let whole = &text[..start.unwrap_or(text.len())];
    // The first half of a surrogate pair means nothing without the second.
    let half = whole.last_chunk::<6>().and_then(|it| number(it.strip_prefix(b"\\u")?, 16));
    if matches!(half, Some(0xd800..0xdc00)) { Some(whole.len() - 6) } else { start }
}

fn unfinished(text: &[u8]) -> Option<usize> {
    let back = text.iter().rev().take(LONGEST).position(|it| b"%\\&".contains(it))?;
    let start = text.len() - back - 1;
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    let backslashes = text[..start].iter().rev().take_while(|it| **it == b'\\').count();
    let may_go_on = match &text[start..] {
        [b'\\', ..] if backslashes % 2 == 1 => false,
        [b'\\'] => true,
        [b'%', digits @ ..] | [b'\\', b'x', digits @ ..] => digits.len() < 2 && is_hex(digits),
        [b'\\', b'u', digits @ ..] => digits.len() < 4 && is_hex(digits),
        [b'&', name @ ..] => name.iter().all(|it| it.is_ascii_alphanumeric() || *it == b'#'),
        _ => false,
    };
    may_go_on.then_some(start)
}

/// The escape at the start of `text`, and its length.
fn read(text: &[u8]) -> Option<(Meaning, usize)> {
    let byte = |digits| Some(Meaning::Byte(number(digits, 16)?.try_into().ok()?));
    Some(match text {
        [b'\r' | b'\n', ..] => (Meaning::Nothing, 1),
        [b'%', ..] => (byte(text.get(1..3)?)?, 3),
        [b'\\', b'x', ..] => (byte(text.get(2..4)?)?, 4),
        [b'\\', b'u', ..] => {
            let unit = |at: usize| {
                number(text.get(at..at + 6)?.strip_prefix(b"\\u")?, 16)?.try_into().ok()
            };
            let character = char::decode_utf16([0, 6].into_iter().map_while(unit)).next()?.ok()?;
            (Meaning::Character(character), 6 * character.len_utf16())
        }
        [b'\\', b'n' | b'r', ..] => (Meaning::Nothing, 2),
        [b'\\', b't', ..] => (Meaning::Byte(b'\t'), 2),
        [b'\\', mark, ..] if mark.is_ascii_punctuation() => (Meaning::Byte(*mark), 2),
        [b'&', b'#', rest @ ..] => {
            let end = rest.iter().take(LONGEST).position(|it| *it == b';')?;
            let point = match &rest[..end] {
                [b'x' | b'X', digits @ ..] => number(digits, 16)?,
                digits => number(digits, 10)?,
            };
            (Meaning::Character(char::from_u32(point)?), end + 3)
        }
        [b'&', rest @ ..] => {
            let (name, character) = ENTITIES.iter().find(|(name, _)| rest.starts_with(name))?;
            (Meaning::Character(*character), name.len() + 1)
        }
        _ => return None,
    })
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok().filter(|it| !it.starts_with('+'))?, radix).ok()
}
