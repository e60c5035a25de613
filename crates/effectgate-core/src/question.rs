//! Questions to a person. Each is a call that waits for its answer, and sends nothing.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, invalid_arguments};
use crate::schema::{Fault, InputSchema};
use crate::shape::size;

/// The tool of a call that is a question.
pub const ASK: &str = "gate_ask";

/// The largest question, and the largest answer, in bytes of JSON.
const MAX_BYTES: usize = 64 << 10;

/// The most choices, or fields.
const MAX_OPTIONS: usize = 100;

/// What the schema of a whole answer may say.
const FORM_KEYWORDS: [&str; 7] =
    ["$schema", "type", "title", "description", "properties", "required", "additionalProperties"];

/// What a field's schema may say. A form can show all of it, and checking it takes no time.
pub(crate) const FIELD_KEYWORDS: [&str; 10] = [
    "type",
    "title",
    "description",
    "enum",
    "default",
    "format",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
];

/// A question. Its answer is free text, unless it has `choices` or a `schema`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Question {
    /// What is asked.
    pub question: String,
    /// The answer must be one of these choices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choices: Option<Vec<String>>,
    /// The answer is an object of strings, numbers and booleans, which has this JSON Schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// The question expires after this many seconds, if that is sooner than an approval would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<u64>,
}

impl Question {
    /// A question whose answer is free text.
    pub fn new(question: impl Into<String>) -> Self {
        Self { question: question.into(), choices: None, schema: None, ttl: None }
    }

    /// Has the answer be one of `choices`.
    #[must_use]
    pub fn choices(self, choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { choices: Some(choices.into_iter().map(Into::into).collect()), ..self }
    }

    /// Has the answer be a flat object with this JSON Schema.
    #[must_use]
    pub fn schema(self, schema: Value) -> Self {
        Self { schema: Some(schema), ..self }
    }
}

/// The question that the arguments of [`ASK`] put, if a person could answer it.
pub fn read(arguments: &Value) -> Result<Question, Error> {
    let refuse = |path: &str, why: &str| invalid_arguments(&[Fault::new(path, why)]);
    if !arguments.is_object() {
        return Err(refuse("", "must be an object"));
    }
    let question = Question::deserialize(arguments).map_err(|why| refuse("", &why.to_string()))?;
    match &question {
        Question { question, .. } if question.trim().is_empty() => {
            Err(refuse("question", "is empty"))
        }
        _ if size(arguments) > MAX_BYTES => Err(refuse("", "a question has at most 64 KiB")),
        Question { ttl: Some(0), .. } => Err(refuse("ttl", "is a number of seconds, from 1")),
        Question { choices: Some(_), schema: Some(_), .. } => {
            Err(refuse("", "give `choices` or `schema`, and not both"))
        }
        Question { choices: Some(choices), .. } if !(1..=MAX_OPTIONS).contains(&choices.len()) => {
            Err(refuse("choices", "must have 1 to 100 items"))
        }
        Question { schema: Some(schema), .. }
            if !is_flat(schema) || answer_schema(&question).check().is_err() =>
        {
            let keywords = FIELD_KEYWORDS.join(", ");
            let why = format!(
                "must be an object with 1 to 100 `properties` of the type string, number, integer or boolean, which use only: {keywords}"
            );
            Err(refuse("schema", &why))
        }
        _ => Ok(question),
    }
}

/// `{"answer": ...}`, with the types that the question asks for, if `answer` fits it.
pub fn accept(question: &Question, answer: Value) -> Result<Value, Error> {
    let misfit = |faults: &[Fault]| Error {
        hint: "The question is still open. Answer it again.".into(),
        ..invalid_arguments(faults)
    };
    let answered = answer_schema(question)
        .accept(json!({"answer": answer}))
        .map_err(|faults| misfit(&faults))?;
    if size(&answered) > MAX_BYTES {
        return Err(misfit(&[Fault::new("answer", "is over 64 KiB")]));
    }
    Ok(answered)
}

fn answer_schema(Question { choices, schema, .. }: &Question) -> InputSchema {
    let answer = match (choices, schema) {
        (Some(choices), _) => json!({"type": "string", "enum": choices}),
        (_, Some(schema)) => json!({
            "type": "object",
            "properties": schema["properties"],
            "required": schema.get("required").unwrap_or(&json!([])),
            "additionalProperties": false,
        }),
        _ => json!({"type": "string", "minLength": 1}),
    };
    let schema =
        json!({"type": "object", "properties": {"answer": answer}, "required": ["answer"]});
    InputSchema::new(schema)
}

fn is_flat(schema: &Value) -> bool {
    let uses_only = |schema: &Value, known: &[&str]| {
        schema.as_object().is_some_and(|it| it.keys().all(|key| known.contains(&key.as_str())))
    };
    let is_field = |field: &Value| {
        let is_typed: fn(&Value) -> bool = match field["type"].as_str() {
            Some("string") => Value::is_string,
            Some("number") => Value::is_number,
            Some("integer") => |it| it.is_i64() || it.is_u64(),
            Some("boolean") => Value::is_boolean,
            _ => return false,
        };
        let are_choices = |list: &Value| {
            list.as_array().is_some_and(|all| !all.is_empty() && all.iter().all(is_typed))
        };
        let is_text = |key| field.get(key).is_none_or(Value::is_string);
        uses_only(field, &FIELD_KEYWORDS)
            && field.get("enum").is_none_or(are_choices)
            && is_text("title")
            && is_text("description")
    };
    let Some(fields) = schema["properties"].as_object() else { return false };
    let mut required = schema["required"].as_array().into_iter().flatten();
    uses_only(schema, &FORM_KEYWORDS)
        && (1..=MAX_OPTIONS).contains(&fields.len())
        && schema.get("type").is_none_or(|it| it == "object")
        && fields.values().all(is_field)
        && required.all(|name| name.as_str().is_some_and(|name| fields.contains_key(name)))
}
