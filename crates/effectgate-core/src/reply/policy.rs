//! The response policy: which parts of a JSON body are captured, suppressed and forwarded.

use std::collections::HashMap;
use std::mem;

use regex::Regex;
use serde_json::Value;
use serde_json_path::{JsonPath, PathElement};

use super::aliases::{Aliases, View};
use super::filter::Hidden;
use crate::json::long;
use crate::secret::{self, REDACTED, Secret};

/// The most secrets that are captured from one reply, and their size in all. Every later reply is
/// searched for each.
const MAX_CAPTURES: usize = 1000;
const MAX_CAPTURED_BYTES: usize = 256 << 10;

/// The most steps in laying out a reply's views. Each view repeats the lists that lead to its members.
const MAX_VIEW_STEPS: usize = 4_000_000;

/// What agents get of one tool's replies. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct ResponsePolicy {
    /// All that agents get, besides the references of what is captured.
    pub forward: Option<Vec<JsonPath>>,
    /// What is redacted.
    pub suppress: Vec<JsonPath>,
    /// What goes to the vault, and leaves a reference.
    pub capture: Vec<Capture>,
}

/// Where a reply has a secret to keep.
#[derive(Clone, Debug)]
pub struct Capture {
    /// The place.
    pub path: JsonPath,
    /// A success without this secret is not the reply that the operator had in mind.
    pub required: bool,
}

/// Gives the reference for a secret that is being captured.
pub type Namer = Box<dyn FnMut(&Secret) -> String + Send>;

/// The secrets that one reply has given so far.
pub(crate) struct Captured {
    /// Without a namer, the secrets are only redacted.
    namer: Option<Namer>,
    pub(crate) secrets: Vec<(String, Secret)>,
    /// The captures that have found something, by their place in the policy.
    filled: Vec<usize>,
}

impl Captured {
    pub(crate) fn new(namer: Option<Namer>) -> Self {
        Self { namer, secrets: Vec::new(), filled: Vec::new() }
    }

    /// What is to stand in the place of `secret`.
    fn add(&mut self, secret: Secret) -> Result<String, String> {
        if let Some((reference, _)) = self.secrets.iter().find(|(_, known)| *known == secret) {
            return Ok(reference.clone());
        }
        if self.secrets.len() == MAX_CAPTURES {
            return Err(format!("it has more than {MAX_CAPTURES} secrets to capture"));
        }
        let size = self.secrets.iter().map(|(_, known)| known.expose().len()).sum::<usize>();
        if size + secret.expose().len() > MAX_CAPTURED_BYTES {
            return Err(format!("it has more than {} KiB to capture", MAX_CAPTURED_BYTES >> 10));
        }
        let reference = self.namer.as_mut().map_or(REDACTED.to_owned(), |name| name(&secret));
        self.secrets.push((reference.clone(), secret));
        Ok(reference)
    }

    pub(crate) fn keeps(&self) -> bool {
        self.namer.is_some()
    }
}

impl ResponsePolicy {
    /// Whether the policy leaves every body as it is.
    pub fn is_empty(&self) -> bool {
        self.forward.is_none() && self.suppress.is_empty() && self.capture.is_empty()
    }

    /// Every path is looked up in the body as it came, so that none hides another's place. What is
    /// suppressed is added to `hidden`. After an error, nothing of `body` may be passed on.
    pub(crate) fn apply(
        &self,
        body: &mut Value,
        aliases: &[Aliases],
        captured: &mut Captured,
        hidden: &mut Hidden,
    ) -> Result<(), String> {
        // A path may compare numbers, and must not look inside a marked one.
        let rounded = long::rounded(body);
        let seen = Seen::of(&rounded, aliases)?;
        let mut forwarded = self.forward.as_ref().map(|paths| {
            let mut kept = Selection::default();
            for path in paths {
                seen.by_name(path).iter().for_each(|(place, _)| kept.add(place));
            }
            kept
        });
        let (mut suppressed, mut references) = (Vec::new(), Vec::new());
        for path in &self.suppress {
            let found = seen.anywhere(path).into_iter().filter(|(_, node)| !node.is_null());
            suppressed.extend(found.map(|(place, _)| pointer(&place)));
        }
        for (number, Capture { path, .. }) in self.capture.iter().enumerate() {
            for (place, node) in seen.by_name(path) {
                let secret = match node {
                    Value::Null => continue,
                    Value::String(text) if text.is_empty() => continue,
                    Value::String(text) if text.len() <= secret::MAX_BYTES => {
                        Secret::new(text.clone())
                    }
                    Value::String(_) => return Err(format!("`{path}` is too long to capture")),
                    _ => return Err(format!("`{path}` is to be captured, and is not a string")),
                };
                references.push((pointer(&place), captured.add(secret)?));
                forwarded.iter_mut().for_each(|kept| kept.add(&place));
                if !captured.filled.contains(&number) {
                    captured.filled.push(number);
                }
            }
        }

        for pointer in suppressed {
            if let Some(place) = body.pointer_mut(&pointer) {
                hidden.add(&mem::replace(place, REDACTED.into()))?;
            }
        }
        for (pointer, text) in references {
            if let Some(place) = body.pointer_mut(&pointer) {
                *place = Value::String(text);
            }
        }
        forwarded.iter().for_each(|kept| kept.trim(body));
        Ok(())
    }

    /// Fails if a required capture has found nothing.
    pub(crate) fn check(&self, captured: &Captured) -> Result<(), String> {
        let mut wanted =
            self.capture.iter().enumerate().filter(|(_, it)| it.required && captured.keeps());
        let missing = wanted.find(|(number, _)| !captured.filled.contains(number));
        let Some((_, Capture { path, .. })) = missing else { return Ok(()) };
        Err(format!("`{path}` is to be captured, and is not there"))
    }
}

/// A body, as paths are looked up in it.
struct Seen<'b> {
    body: &'b Value,
    /// Where the caller has renamed members: each view, with its contents and, in a batch, its reply's index.
    views: Vec<(View<'b>, Value, Option<usize>)>,
}

/// A place in the body, and what is there.
type Found<'s> = (Vec<PathElement<'s>>, &'s Value);

impl<'b> Seen<'b> {
    /// With more than one of `aliases`, a list is a batch of replies.
    fn of(body: &'b Value, aliases: &'b [Aliases]) -> Result<Self, String> {
        let replies: Vec<_> = match (body, aliases) {
            (Value::Array(batch), [_, _, ..]) => batch.iter().zip((0..).map(Some)).collect(),
            _ => vec![(body, None)],
        };
        let (mut views, mut left) = (Vec::new(), MAX_VIEW_STEPS);
        for ((reply, index), aliases) in replies.into_iter().zip(aliases) {
            for view in aliases.views() {
                let contents = view
                    .of(reply, 0, &mut left)
                    .ok_or("it has too many aliases to be filtered; ask for less at a time")?;
                views.push((view, contents, index));
            }
        }
        Ok(Self { body, views })
    }

    /// What `path` finds by the fields' own names.
    fn by_name(&self, path: &JsonPath) -> Vec<Found<'_>> {
        if self.views.is_empty() {
            return find(path, self.body).collect();
        }
        let in_views = self.views.iter().flat_map(|(view, contents, index)| {
            find(path, contents).map(|(mut place, node)| {
                view.trace(&mut place);
                (index.map(PathElement::Index).into_iter().chain(place).collect(), node)
            })
        });
        in_views.collect()
    }

    /// [`Seen::by_name`], and what `path` finds among the members that nobody asked for.
    fn anywhere(&self, path: &JsonPath) -> Vec<Found<'_>> {
        let mut found = self.by_name(path);
        if !self.views.is_empty() {
            found.extend(find(path, self.body));
        }
        found
    }
}

fn find<'v>(path: &JsonPath, value: &'v Value) -> impl Iterator<Item = Found<'v>> + use<'v> {
    path.query_located(value)
        .into_iter()
        .map(|it| (it.location().iter().cloned().collect(), it.node()))
}

fn pointer(place: &[PathElement<'_>]) -> String {
    let step = |step: &PathElement<'_>| match step {
        PathElement::Name(name) => format!("/{}", name.replace('~', "~0").replace('/', "~1")),
        PathElement::Index(index) => format!("/{index}"),
    };
    place.iter().map(step).collect()
}

/// Places in a value, as a tree.
#[derive(Default)]
struct Selection {
    is_whole: bool,
    members: HashMap<String, Selection>,
    items: HashMap<usize, Selection>,
}

impl Selection {
    fn add(&mut self, place: &[PathElement<'_>]) {
        let node = place.iter().fold(self, |node, step| match step {
            PathElement::Name(name) => node.members.entry((*name).to_owned()).or_default(),
            PathElement::Index(index) => node.items.entry(*index).or_default(),
        });
        node.is_whole = true;
    }

    /// Removes all else from `value`.
    fn trim(&self, value: &mut Value) {
        match value {
            _ if self.is_whole => {}
            Value::Object(members) => members
                .retain(|name, member| self.members.get(name).map(|it| it.trim(member)).is_some()),
            Value::Array(items) => {
                let all = mem::take(items).into_iter().enumerate();
                let kept = all.filter_map(|(index, mut item)| {
                    self.items.get(&index)?.trim(&mut item);
                    Some(item)
                });
                *items = kept.collect();
            }
            Value::String(text) if text == REDACTED => {}
            _ => *value = Value::Null,
        }
    }
}

/// Parses one path of a policy.
pub fn parse_path(text: &str) -> Result<JsonPath, String> {
    JsonPath::parse(text).map_err(|why| {
        format!("not a JSONPath ({why}); write one such as `$.secret` or `$..token`")
    })
}

/// Parses a pattern that is to be redacted.
pub fn parse_pattern(text: &str) -> Result<Regex, String> {
    match Regex::new(text) {
        Ok(pattern) if pattern.is_match("") => {
            Err("this pattern matches the empty text, and so everywhere; have it match at least one character".into())
        }
        Ok(pattern) => Ok(pattern),
        Err(why) => Err(format!("not a regular expression: {why}")),
    }
}
