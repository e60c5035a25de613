//! Telling from reads of a resource whether a PUT or a DELETE has had its effect.
//!
//! One read after the write cannot tell: a 404 may mean that the credential never could see the
//! resource, and a resource may have held what was sent all along. The evidence is a change, from a
//! [`Snapshot`] that does not meet the write's [`Goal`] to one that does.

use serde_json::{Map, Value};

use crate::call::State;
use crate::json;
use crate::outcome::Outcome;
use crate::reply::ReplyRules;
use crate::schema::Outline;

/// What Kubernetes keeps up to date in an object's `metadata`, whatever a PUT has sent there.
const KUBERNETES_METADATA: &[&str] =
    &["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// The annotation in which Kubernetes counts a deployment's rollouts.
const KUBERNETES_REVISION: &str = "deployment.kubernetes.io/revision";

/// What one read has shown of a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Snapshot {
    /// The service answered 404 or 410.
    Absent,
    /// The resource is there, and its contents are not known in full.
    Present,
    /// The whole resource, as JSON text, which takes far less memory than a tree.
    Whole(String),
}

impl Snapshot {
    /// What the `outcome` of a read under these `rules` shows, if anything. Contents of more than
    /// `max_bytes` are not kept.
    pub fn of(outcome: &Outcome, rules: &ReplyRules, max_bytes: u64) -> Option<Self> {
        let Outcome { ending, result, .. } = outcome;
        let result = result.as_ref()?;
        // What `forward` has dropped would look as if the write had removed it.
        let is_whole = !result.truncated && rules.response.forward.is_none();
        match (result.status?, ending.state) {
            (404 | 410, _) => Some(Self::Absent),
            (200..=205, State::Succeeded) if is_whole && ending.bytes_in < max_bytes => {
                Some(Self::Whole(json::long::to_string(&result.body)))
            }
            (200..=205, State::Succeeded) => Some(Self::Present),
            _ => None,
        }
    }
}

/// The state in which a write is to leave its resource.
#[derive(Debug)]
pub enum Goal<'a> {
    /// A DELETE leaves nothing.
    Gone,
    /// A PUT leaves what it has sent, and nothing else that it could have sent.
    Replaced {
        /// The request's body.
        sent: &'a Value,
        /// The schema of all the PUT's arguments.
        schema: Value,
        /// The operation's path.
        path: &'a str,
    },
}

impl<'a> Goal<'a> {
    /// The goal of a call with these `arguments`, if a read could show it. A DELETE with a body may leave
    /// its resource in place, and a PUT with an empty one gives nothing to look for.
    pub fn of(
        method: &str,
        path: &'a str,
        arguments: &'a Value,
        schema: impl FnOnce() -> Value,
    ) -> Option<Self> {
        match (method, arguments.get("body")) {
            ("DELETE", None) => Some(Self::Gone),
            ("PUT", Some(sent)) if !sent.is_null() && *sent != Value::Object(Map::new()) => {
                Some(Self::Replaced { sent, schema: schema(), path })
            }
            _ => None,
        }
    }

    /// Whether the resource was in that state; none if `snapshot` does not tell.
    pub fn is_met_by(&self, snapshot: &Snapshot) -> Option<bool> {
        let Self::Replaced { sent, schema, path } = self else {
            return Some(*snapshot == Snapshot::Absent);
        };
        let mut resource = match snapshot {
            Snapshot::Absent => return Some(false),
            Snapshot::Present => return None,
            Snapshot::Whole(text) => json::parse_reply(text.as_bytes()).ok()?,
        };
        let mut sent = (*sent).clone();
        if resource.pointer("/metadata/resourceVersion").is_some() {
            remove_kubernetes_fields(&mut resource, path);
            remove_kubernetes_fields(&mut sent, path);
        }
        Some(matches(&resource, &sent, &Outline::of(schema).member("body")))
    }
}

/// The arguments that say which resource a call is about: all but its body.
pub fn address(arguments: &Value) -> Value {
    let parameters =
        arguments.as_object().into_iter().flatten().filter(|(name, _)| *name != "body");
    parameters.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Whether `resource` has all that was `sent`, and nothing left over that a PUT should have removed.
fn matches(resource: &Value, sent: &Value, outline: &Outline<'_>) -> bool {
    match (resource, sent) {
        (Value::Object(has), Value::Object(sent)) => {
            let has_member = |(key, member): (&String, &Value)| {
                let outline = outline.member(key);
                outline.is_read_only()
                    || has.get(key).is_some_and(|it| matches(it, member, &outline))
            };
            let is_left_over = |(key, member): (&String, &Value)| {
                !sent.contains_key(key) && !is_unset(member) && is_writable(outline, key)
            };
            sent.iter().all(has_member) && !has.iter().any(is_left_over)
        }
        (Value::Array(has), Value::Array(sent)) => {
            let outline = outline.item();
            has.len() == sent.len() && has.iter().zip(sent).all(|(a, b)| matches(a, b, &outline))
        }
        _ => resource == sent,
    }
}

/// Whether a PUT could have sent the member `key`. If not, the service has added it, as it does an id.
fn is_writable(outline: &Outline<'_>, key: &str) -> bool {
    let takes_any = outline.takes_other_members().unwrap_or(outline.names().next().is_none());
    (takes_any || outline.declares(key)) && !outline.member(key).is_read_only()
}

/// Whether `value` is how services show a member that has no value.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(_) => false,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_unset),
    }
}

/// Kubernetes has clients send these fields back, and its description does not mark them `readOnly`.
fn remove_kubernetes_fields(object: &mut Value, path: &str) {
    let Some(object) = object.as_object_mut() else { return };
    if !path.ends_with("/status") {
        object.shift_remove("status");
    }
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.shift_remove(KUBERNETES_REVISION);
    }
    metadata.retain(|name, value| !KUBERNETES_METADATA.contains(&&**name) && !is_unset(value));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_met(path: &str, body_schema: &Value, sent: Value, resource: &Value) -> bool {
        let arguments = json!({"body": sent});
        let goal =
            Goal::of("PUT", path, &arguments, || json!({"properties": {"body": body_schema}}));
        goal.unwrap().is_met_by(&Snapshot::Whole(resource.to_string())).unwrap()
    }

    #[test]
    fn a_put_leaves_what_it_sent_and_nothing_else_that_it_could_have_sent() {
        let schema = json!({"properties": {
            "name": {}, "admin": {}, "meta": {}, "edited": {"readOnly": true},
            "tags": {"items": {"properties": {"text": {}}}},
        }});
        for (sent, resource, expected) in [
            (json!({"name": "a"}), json!({"id": 1, "name": "a", "edited": 2}), true),
            (json!({"name": "a"}), json!({"name": "a", "admin": false, "tags": []}), true),
            (json!({"name": "a", "edited": 1}), json!({"name": "a", "edited": 2}), true),
            (json!({"tags": [{"text": "t"}]}), json!({"tags": [{"id": 2, "text": "t"}]}), true),
            (json!({"name": "a"}), json!({"name": "a", "admin": true}), false),
            (json!({"name": "a"}), json!({"name": "b"}), false),
            (json!({"name": null}), json!({}), false),
            (json!({"tags": []}), json!({"tags": [{}]}), false),
            (json!({"meta": {}}), json!({"meta": {"k": 1}}), false),
        ] {
            assert_eq!(
                is_met("/a", &schema, sent.clone(), &resource),
                expected,
                "{sent} {resource}"
            );
        }
        assert!(!is_met("/a", &json!({}), json!({"name": "a"}), &json!({"name": "a", "id": 1})));
    }

    #[test]
    fn a_kubernetes_objects_status_counts_only_where_it_is_what_was_put() {
        let object =
            |version, ready| json!({"metadata": {"resourceVersion": version}, "status": ready});
        assert!(is_met("/pods/{name}", &json!({}), object("1", 1), &object("2", 0)));
        assert!(!is_met("/pods/{name}/status", &json!({}), object("1", 1), &object("2", 0)));
    }

    #[test]
    fn a_delete_with_a_body_and_a_put_with_none_have_no_goal() {
        for (method, arguments) in [
            ("DELETE", json!({"body": {"ids": [1]}})),
            ("PUT", json!({"body": {}})),
            ("PUT", json!({})),
            ("PATCH", json!({"body": {"a": 1}})),
        ] {
            assert!(Goal::of(method, "/a", &arguments, Value::default).is_none(), "{arguments}");
        }
    }
}
