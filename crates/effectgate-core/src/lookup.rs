//! Judging the replies of a lookup, which the operator has configured for a write.

use std::time::Duration;

use serde_json::Value;

use crate::call::{CallResult, State};
use crate::expression::{Bindings, Expression, Variable};
use crate::outcome::Outcome;
use crate::reply::{self, REPLY_VARIABLES};
use crate::schema::Fixed;

/// What the expressions of a lookup may name. Its first arguments have no `result` yet.
pub const LOOKUP_VARIABLES: &[Variable] = &[
    Variable { name: "call", fields: &["id", "created_at"] },
    REPLY_VARIABLES[0],
    REPLY_VARIABLES[1],
];

/// Arguments for a tool, as dotted paths and what to put there.
#[derive(Clone, Debug, Default)]
pub struct Template(pub Vec<(String, Expression)>);

impl Template {
    /// Sets these arguments in `arguments`. One that is null, or reads something absent, is left out.
    pub fn fill(&self, mut arguments: Value, bindings: &Bindings) -> Result<Value, String> {
        for (path, expression) in &self.0 {
            let value = expression.json(bindings).map_err(|why| format!("`{path}`: {why}"))?;
            let Some(value) = value else { continue };
            let path = if path.starts_with("body.") {
                path.split('.').map(str::to_owned).collect()
            } else {
                vec![path.clone()]
            };
            let argument = Fixed { path, value };
            argument.remove(&mut arguments);
            argument.insert(&mut arguments).map_err(|fault| fault.to_string())?;
        }
        Ok(arguments)
    }
}

/// How to find out, by a read, whether a write happened.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The read's name.
    pub tool: String,
    /// The read is of one resource, so a 404 or 410 is an answer.
    pub is_single: bool,
    /// The read's arguments.
    pub arguments: Template,
    /// The reply shows the write's effect.
    pub happened: Expression,
    /// Holds if the reply shows that the write had no effect.
    pub absent: Option<Expression>,
    /// The result that the agent gets if the write happened.
    pub result: Option<Expression>,
    /// While this holds there is a further page, whose arguments differ by these.
    pub next_page: Option<(Expression, Template)>,
    /// For how long a request may still take effect once its time-out has passed.
    pub absent_after: Duration,
}

/// What one reply says.
#[derive(Debug, PartialEq)]
pub enum Reading {
    /// The write happened, and this is its result.
    Happened(Value),
    /// There is no trace of the write.
    Absent,
    /// Read again, with these arguments.
    NextPage(Value),
    /// Nothing, because `happened` could not be evaluated, for this reason.
    Faulty(String),
    /// Nothing certain.
    Unclear,
}

impl Lookup {
    /// Judges the reply to a read with the arguments `asked`. `about` binds `call` and `args`.
    pub fn read(&self, outcome: &Outcome, asked: Value, about: Bindings) -> Reading {
        let Some(result) = answer(outcome, self.is_single) else { return Reading::Unclear };
        let bindings = reply::with_result(about, result);
        let happened = self.happened.holds(&bindings);
        let absent = self.absent.as_ref().is_some_and(|absent| absent.holds(&bindings) == Ok(true));
        let more = self.next_page.as_ref().map(|(when, next)| (when.holds(&bindings), next));

        match (happened, absent, more) {
            (Ok(true), false, _) => {
                let result =
                    self.result.as_ref().and_then(|result| result.json(&bindings).ok().flatten());
                Reading::Happened(result.unwrap_or_default())
            }
            // Whatever `absent` says of this page, it cannot speak for the next.
            (Ok(false), _, Some((Ok(true), next))) => {
                next.fill(asked, &bindings).map_or(Reading::Unclear, Reading::NextPage)
            }
            (Ok(false) | Err(_), true, None | Some((Ok(false), _))) => Reading::Absent,
            (Err(why), ..) => Reading::Faulty(why),
            _ => Reading::Unclear,
        }
    }
}

/// The reply, if it is one to go by: a complete success or, for a `single` resource, word that it is gone.
fn answer(outcome: &Outcome, single: bool) -> Option<&CallResult> {
    outcome.result.as_ref().filter(|result| match result.status {
        Some(404 | 410) => single,
        Some(200..=205) | None => outcome.ending.state == State::Succeeded && !result.truncated,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;
    use crate::tool::Effect;

    fn expression(source: &str) -> Expression {
        Expression::compile(source, LOOKUP_VARIABLES).unwrap()
    }

    fn listing() -> Lookup {
        Lookup {
            tool: "shop_list_refunds".into(),
            is_single: false,
            arguments: Template::default(),
            happened: expression("result.body.data.exists(r, r == call.id)"),
            absent: Some(expression(
                "result.status == 404 || !result.body.more && !(call.id in result.body.data)",
            )),
            result: Some(expression("{'found': call.id}")),
            next_page: None,
            absent_after: Duration::ZERO,
        }
    }

    fn read(lookup: &Lookup, status: u16, body: Result<Value, String>) -> Reading {
        let about = Bindings::default().with("call", &json!({"id": "mine"}));
        lookup.read(
            &Outcome::http(Effect::Read, status, Map::new(), body),
            json!({"page": 1, "order": 7}),
            about,
        )
    }

    #[test]
    fn only_a_complete_success_with_exactly_one_answer_is_judged() {
        let page = |data: Value, more: bool| Ok(json!({"data": data, "more": more}));
        assert_eq!(
            read(&listing(), 200, page(json!(["mine"]), true)),
            Reading::Happened(json!({"found": "mine"}))
        );
        assert_eq!(read(&listing(), 200, page(json!([]), false)), Reading::Absent);
        assert_eq!(read(&listing(), 200, page(json!([]), true)), Reading::Unclear);
        for status in [206, 401, 404, 503] {
            assert_eq!(
                read(&listing(), status, page(json!([]), false)),
                Reading::Unclear,
                "{status}"
            );
        }
        let sloppy = Lookup { absent: Some(expression("true")), ..listing() };
        assert_eq!(read(&sloppy, 200, page(json!(["mine"]), false)), Reading::Unclear);
        assert_eq!(read(&sloppy, 200, Err("it was cut off".into())), Reading::Unclear);
        assert_eq!(
            read(&Lookup { is_single: true, ..listing() }, 404, Ok(Value::Null)),
            Reading::Absent
        );
    }

    #[test]
    fn absence_waits_for_the_last_page() {
        let next_page = Some((
            expression("result.body.more"),
            Template(vec![("page".into(), expression("2"))]),
        ));
        let lookup = Lookup { absent: Some(expression("true")), next_page, ..listing() };
        assert_eq!(
            read(&lookup, 200, Ok(json!({"data": [], "more": true}))),
            Reading::NextPage(json!({"order": 7, "page": 2}))
        );
        assert_eq!(read(&lookup, 200, Ok(json!({"data": []}))), Reading::Unclear);
        assert_eq!(read(&lookup, 200, Ok(json!({"data": [], "more": false}))), Reading::Absent);
    }

    #[test]
    fn an_argument_that_the_write_did_not_have_is_left_out() {
        let template = Template(vec![
            ("a".into(), expression("args.a")),
            ("body.b".into(), expression("args.b")),
        ]);
        assert_eq!(
            template.fill(json!({}), &Bindings::default().with("args", &json!({"b": 1}))),
            Ok(json!({"body": {"b": 1}}))
        );
    }
}
