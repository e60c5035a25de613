//! Text that matches a regular expression.

use regex_syntax::hir::{Class, Hir, HirKind};

/// The most pieces of an expression that are visited for one text.
const MAX_STEPS: usize = 10_000;

/// What starts the name of a group that stands for look-around.
const LOOK: &str = "look_around_";

/// The characters to take from a class, the least likely to need escaping first.
const PREFERRED: &str = "abcdefghijklmnopqrstuvwxyz1234567890ABCDEFGHIJKLMNOPQRSTUVWXYZ_-";

/// Text for `pattern`, of `length` characters if its repetitions allow. Each `variant` takes other
/// branches and characters. Anchors, word boundaries and look-around are ignored, so it may yet fail to match.
pub(super) fn matching(pattern: &str, length: usize, variant: usize) -> Option<String> {
    // The parser refuses deep nesting, which bounds the recursion below.
    let expression = regex_syntax::parse(&name_look_around(pattern)).ok()?;
    let write = |spare| {
        let mut writer = Writer { text: String::new(), spare, variant, steps: MAX_STEPS };
        writer.write(&expression).map(|()| writer.text)
    };
    let shortest = write(0)?;
    write(length.saturating_sub(shortest.chars().count()))
}

/// `pattern` with each look-around as a named group, which the parser can read.
fn name_look_around(pattern: &str) -> String {
    let mut pieces = pattern.split("(?");
    let mut named = pieces.next().unwrap_or_default().to_owned();
    for (number, piece) in pieces.enumerate() {
        named += &match ["=", "!", "<=", "<!"].iter().find_map(|kind| piece.strip_prefix(kind)) {
            Some(rest) => format!("(?<{LOOK}{number}>{rest}"),
            None => format!("(?{piece}"),
        };
    }
    named
}

struct Writer {
    text: String,
    /// The characters still to be added by repeating more than is required.
    spare: usize,
    variant: usize,
    steps: usize,
}

impl Writer {
    fn write(&mut self, expression: &Hir) -> Option<()> {
        self.steps = self.steps.checked_sub(1)?;
        match expression.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => self.text.push_str(str::from_utf8(&literal.0).ok()?),
            HirKind::Class(class) => self.text.push(pick(class, self.variant)?),
            HirKind::Capture(group)
                if group.name.as_ref().is_some_and(|it| it.starts_with(LOOK)) => {}
            HirKind::Capture(capture) => self.write(&capture.sub)?,
            HirKind::Concat(pieces) => pieces.iter().try_for_each(|piece| self.write(piece))?,
            HirKind::Alternation(branches) => {
                self.write(branches.get(self.variant.checked_rem(branches.len())?)?)?;
            }
            HirKind::Repetition(repetition) => {
                (0..repetition.min).try_for_each(|_| self.write(&repetition.sub))?;
                for _ in repetition.min..repetition.max.unwrap_or(u32::MAX) {
                    if self.spare == 0 || !self.write_spare(&repetition.sub)? {
                        break;
                    }
                }
            }
        }
        Some(())
    }

    /// Writes a repetition that is not required, and says whether it added anything.
    fn write_spare(&mut self, expression: &Hir) -> Option<bool> {
        let (start, spare) = (self.text.len(), std::mem::take(&mut self.spare));
        self.write(expression)?;
        let added = self.text[start..].chars().count();
        self.spare = spare.saturating_sub(added);
        Some(added > 0)
    }
}

fn pick(class: &Class, variant: usize) -> Option<char> {
    let ranges: Vec<_> = match class {
        Class::Unicode(class) => class.iter().map(|it| it.start()..=it.end()).collect(),
        Class::Bytes(class) => class.iter().map(|it| it.start().into()..=it.end().into()).collect(),
    };
    let is_member = |character: &char| ranges.iter().any(|range| range.contains(character));
    let preferred = PREFERRED.chars().filter(is_member).cycle().nth(variant);
    preferred.or_else(|| ('!'..='~').find(is_member)).or_else(|| Some(*ranges.first()?.start()))
}
