//! A push as rules see it, and as git writes it.

use std::collections::HashSet;

use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::schema::Fault;
use effectgate_core::text::clip;
use gix_hash::ObjectId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::packet::{self, FLUSH, Packets};
use super::repository::Repository;

/// The most refs of one push, and the most of its other lines of each kind.
const MAX_LINES: usize = 10_000;

/// The longest name of a ref, and the longest option, in bytes.
const MAX_LENGTH: usize = 1024;

/// The arguments of a push.
#[derive(Serialize, Deserialize)]
pub(super) struct Push {
    #[serde(flatten)]
    pub(super) repository: Repository,
    pub(super) updates: Vec<Update>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    atomic: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    options: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shallow: Vec<Id>,
}

/// What a push does to one ref.
#[derive(Serialize, Deserialize)]
pub(super) struct Update {
    #[serde(rename = "ref")]
    pub(super) name: String,
    pub(super) old: Id,
    pub(super) new: Id,
    pub(super) kind: Kind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) unverified: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Create,
    Update,
    Force,
    Delete,
}

/// An object's id, which is hexadecimal in JSON. Zeros stand for no object.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Id(pub(super) ObjectId);

/// A client's request to push.
pub(super) struct Received {
    /// Each update that may be a fast-forward is still unverified.
    pub(super) push: Push,
    /// The client shows messages, and expects the report in a band.
    pub(super) has_bands: bool,
    /// Where the pack begins in the request.
    pub(super) pack_start: usize,
}

impl Received {
    /// None for the empty request with which git tries its credential before a large push.
    pub(super) fn parse(repository: Repository, body: &[u8]) -> Result<Option<Self>, Error> {
        let mut packets = Packets(body);
        let lines = texts(packets.section()?)?;
        let (mut updates, mut shallow, mut capabilities) = (Vec::new(), Vec::new(), Vec::new());
        for line in lines {
            let (line, listed) = line.split_once('\0').unwrap_or((line, ""));
            capabilities.extend(listed.split_whitespace());
            match line.strip_prefix("shallow ") {
                Some(id) => shallow.push(Id::parse(id)?),
                None => updates.push(Update::parse(line)?),
            }
        }
        if updates.is_empty() {
            return Ok(None);
        }
        let has = |capability| capabilities.contains(&capability);
        let options = if has("push-options") { texts(packets.section()?)? } else { Vec::new() };
        let options = options.into_iter().map(str::to_owned).collect();
        let push = Push { repository, updates, atomic: has("atomic"), options, shallow };
        push.check().map_err(|why| error(Code::BadRequest, why))?;
        Ok(Some(Self {
            push,
            has_bands: has("side-band-64k"),
            pack_start: body.len() - packets.0.len(),
        }))
    }
}

fn texts(lines: Vec<&[u8]>) -> Result<Vec<&str>, Error> {
    if lines.len() > MAX_LINES {
        let message = format!("a push has at most {MAX_LINES} refs");
        return Err(with_hint(Code::TooLarge, message, "Push fewer at a time."));
    }
    let not_text = |_| error(Code::BadRequest, "the name of a ref, or an option, is not UTF-8");
    lines.into_iter().map(|line| str::from_utf8(line).map_err(not_text)).collect()
}

impl Update {
    fn parse(line: &str) -> Result<Self, Error> {
        if line == "push-cert" {
            let hint = "Push without `--signed`. Signed commits and tags are fine.";
            return Err(with_hint(Code::BadRequest, "the gate takes no signed push", hint));
        }
        let mut words = line.splitn(3, ' ');
        let mut word = || words.next().ok_or_else(packet::malformed);
        let (old, new, name) = (Id::parse(word()?)?, Id::parse(word()?)?, word()?.to_owned());
        let kind = match (old.0.is_null(), new.0.is_null()) {
            (_, true) => Kind::Delete,
            (true, _) => Kind::Create,
            // People rely on a tag not to move at all, and git moves one only by force.
            _ if name.starts_with("refs/tags/") => Kind::Force,
            _ => Kind::Update,
        };
        Ok(Self { name, old, new, kind, unverified: kind == Kind::Update })
    }
}

impl Push {
    /// The push that validated `arguments` stand for.
    pub(super) fn of(arguments: &Value) -> Result<Self, Vec<Fault>> {
        let push =
            Self::deserialize(arguments).map_err(|why| vec![Fault::new("", why.to_string())])?;
        push.repository.check()?;
        push.check().map_err(|why| vec![Fault::new("updates", why)])?;
        Ok(push)
    }

    pub(super) fn schema() -> Value {
        let id = |about: &str| json!({"type": "string", "pattern": "^([0-9a-f]{40}|[0-9a-f]{64})$", "description": about});
        let update = json!({
            "type": "object",
            "properties": {
                "ref": {"type": "string", "description": "The ref's full name, such as `refs/heads/main`."},
                "old": id("What the ref must point to now; zeros if it must not exist."),
                "new": id("What the ref is to point to; zeros to delete it."),
                "kind": {"enum": ["create", "update", "force", "delete"], "description": "An `update` keeps every commit that the ref has."},
                "unverified": {"const": true, "description": "The gate could not tell whether this update drops commits."},
            },
            "required": ["ref", "old", "new", "kind"],
            "additionalProperties": false,
        });
        let list = |items: Value, about: &str| json!({"type": "array", "items": items, "minItems": 1, "maxItems": MAX_LINES, "description": about});
        let mut properties = Repository::properties();
        properties.extend([
            ("updates".into(), list(update, "What becomes of each ref.")),
            (
                "atomic".into(),
                json!({"type": "boolean", "description": "Either every ref is updated, or none."}),
            ),
            (
                "options".into(),
                list(json!({"type": "string"}), "What was given with `git push -o`."),
            ),
            ("shallow".into(), list(id("A commit."), "Where the history of a shallow clone ends.")),
        ]);
        json!({"type": "object", "properties": properties, "required": ["repository", "updates"], "additionalProperties": false})
    }

    /// The hash function of the repository.
    pub(super) fn hash(&self) -> gix_hash::Kind {
        self.updates.first().map_or(gix_hash::Kind::Sha1, |update| update.new.0.kind())
    }

    /// Whether a pack follows the commands.
    pub(super) fn has_pack(&self) -> bool {
        self.updates.iter().any(|update| update.kind != Kind::Delete)
    }

    /// All of the request to the server but its pack.
    pub(super) fn commands(&self) -> Vec<u8> {
        let optional = [
            (" atomic", self.atomic),
            (" push-options", !self.options.is_empty()),
            (" object-format=sha256", self.hash() == gix_hash::Kind::Sha256),
        ];
        let optional: String =
            optional.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect();
        let mut capabilities = Some(format!("\0 report-status side-band-64k quiet{optional}"));

        let mut out = Vec::new();
        self.shallow.iter().for_each(|Id(id)| packet::write(&mut out, format!("shallow {id}\n")));
        for Update { name, old: Id(old), new: Id(new), .. } in &self.updates {
            packet::write(
                &mut out,
                format!("{old} {new} {name}{}", capabilities.take().unwrap_or_default()),
            );
        }
        out.extend(FLUSH);
        if !self.options.is_empty() {
            self.options.iter().for_each(|option| packet::write(&mut out, format!("{option}\n")));
            out.extend(FLUSH);
        }
        out
    }

    /// Refuses what a server could read otherwise than the gate does.
    fn check(&self) -> Result<(), String> {
        let mut seen = HashSet::new();
        for Update { name, .. } in &self.updates {
            let is_valid = gix_validate::reference::name(name.as_str().into()).is_ok();
            if !is_valid || !name.starts_with("refs/") || name.len() > MAX_LENGTH {
                return Err(format!(
                    "{:?} is not the full name of a ref, of up to {MAX_LENGTH} bytes",
                    clip(name, 100)
                ));
            }
            if !seen.insert(name) {
                return Err(format!("{name} is pushed twice"));
            }
        }
        if self.options.iter().any(|it| it.len() > MAX_LENGTH || it.contains(['\0', '\n'])) {
            return Err(format!("an option is one line of up to {MAX_LENGTH} bytes"));
        }
        let mut ids = self.updates.iter().flat_map(|it| [&it.old, &it.new]).chain(&self.shallow);
        match ids.all(|Id(id)| id.kind() == self.hash()) {
            true => Ok(()),
            false => Err("the push mixes SHA-1 and SHA-256".into()),
        }
    }
}

impl Id {
    fn parse(hex: &str) -> Result<Self, Error> {
        ObjectId::from_hex(hex.as_bytes()).map(Self).map_err(|_| packet::malformed())
    }
}

impl TryFrom<String> for Id {
    type Error = Error;

    fn try_from(hex: String) -> Result<Self, Error> {
        Self::parse(&hex)
    }
}

impl From<Id> for String {
    fn from(Id(id): Id) -> Self {
        id.to_string()
    }
}
