//! A server's `input_required`, as one question and back.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::question::{self, FIELD_KEYWORDS, Question};

/// The one choice where a server wants only consent.
const ACCEPT: &str = "accept";

/// What a server wants before it goes on with a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputRequest {
    /// The server's forms, each an `elicitation/create` under the server's key for it.
    forms: Map<String, Value>,
    /// The state that the server wants back, unread.
    state: Option<String>,
    /// A client's responses to some of the forms, while it has yet to give the rest.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    given: Map<String, Value>,
}

/// One field of one form.
struct Field<'d> {
    form: &'d str,
    name: &'d str,
    schema: &'d Value,
    is_required: bool,
    /// The field's name in the question, which has the fields of all forms.
    label: String,
}

impl InputRequest {
    /// Reads an `input_required` result. The error says why no person could answer it.
    pub(super) fn read(mut result: Value) -> Result<Self, String> {
        let forms = match result["inputRequests"].take() {
            Value::Object(forms) => forms,
            _ => Map::new(),
        };
        let is_form = |request: &Value| {
            request["method"] == "elicitation/create" && request["params"]["mode"] != "url"
        };
        if !forms.values().all(is_form) {
            return Err("it asks for more than forms".into());
        }
        let state = result["requestState"].as_str().map(str::to_owned);
        let input_request = Self { forms, state, given: Map::new() };
        match input_request.question("it") {
            Some(asked) => {
                question::read(&json!(asked)).map(|_| input_request).map_err(|why| why.message)
            }
            None if input_request.state.is_some() => Ok(input_request),
            None => Err("it does not say what".into()),
        }
    }

    /// What `tool` asks; none if it only wants to be called again.
    pub fn question(&self, tool: &str) -> Option<Question> {
        let messages: Vec<_> = self.forms.values().map(|form| &form["params"]["message"]).collect();
        let text: Vec<_> = messages.iter().filter_map(|message| message.as_str()).collect();
        let question = Question::new(format!("{tool} asks: {}", text.join("\n")));
        let properties: Map<_, _> = self.fields().map(|it| (it.label, plain(it.schema))).collect();
        let required: Vec<_> =
            self.fields().filter(|it| it.is_required).map(|it| it.label).collect();
        match (messages.is_empty(), properties.is_empty()) {
            (true, _) => None,
            (false, true) => Some(question.choices([ACCEPT])),
            (false, false) => {
                Some(question.schema(json!({"properties": properties, "required": required})))
            }
        }
    }

    /// What a call's parameters gain from the `answer` to that question.
    pub fn extra_params(&self, answer: &Value) -> Map<String, Value> {
        let mut responses: Value =
            self.forms.keys().map(|key| (key, json!({"action": ACCEPT, "content": {}}))).collect();
        for Field { form, name, schema, label, .. } in self.fields() {
            responses[form]["content"][name] = match answer.get(label) {
                None => continue,
                Some(Value::String(list)) if schema["type"] == "array" => {
                    let typed =
                        || list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
                    serde_json::from_str(list).map_or_else(|_| typed(), Value::Array)
                }
                Some(value) => value.clone(),
            };
        }
        let responses = (!self.forms.is_empty()).then_some(("inputResponses".into(), responses));
        let state = self.state.as_deref().map(|state| ("requestState".into(), state.into()));
        responses.into_iter().chain(state).collect()
    }

    /// The forms that no client has filled in yet.
    pub fn open_forms(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.forms.iter().filter(|(key, _)| !self.given.contains_key(*key))
    }

    /// Takes those of a client's `inputResponses` that accept an open form, and says whether there were any.
    pub fn take(&mut self, responses: &Value) -> bool {
        let accepted = self.open_forms().filter(|(key, _)| responses[key]["action"] == ACCEPT);
        let accepted: Vec<_> =
            accepted.map(|(key, _)| (key.clone(), responses[key]["content"].clone())).collect();
        let is_any = !accepted.is_empty();
        self.given.extend(accepted);
        is_any
    }

    /// Forgets the responses that a client has given so far.
    pub fn reopen(&mut self) {
        self.given.clear();
    }

    /// The answer that the client's responses give, once no form is open.
    pub fn answer(&self) -> Option<Value> {
        self.open_forms().next().is_none().then_some(())?;
        let given = self.fields().filter_map(|Field { form, name, label, .. }| {
            let value = match self.given.get(form)?.get(name)? {
                list @ Value::Array(_) => list.to_string().into(),
                value => value.clone(),
            };
            Some((label, value))
        });
        Some(if self.fields().next().is_some() { given.collect() } else { ACCEPT.into() })
    }

    fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let is_alone = self.forms.len() == 1;
        self.forms.iter().flat_map(move |(form, request)| {
            let whole = &request["params"]["requestedSchema"];
            let required = whole["required"].as_array();
            whole["properties"].as_object().into_iter().flatten().map(move |(name, schema)| Field {
                form,
                name,
                schema,
                is_required: required.is_some_and(|all| all.contains(&json!(name))),
                label: if is_alone { name.clone() } else { format!("{form}.{name}") },
            })
        })
    }
}

/// A field's schema, in the keywords that a question has.
fn plain(schema: &Value) -> Value {
    let choices = |schema: &Value| {
        let titled = ["oneOf", "anyOf"].iter().find_map(|key| schema[key].as_array());
        let titled = titled.map(|all| all.iter().map(|it| it["const"].clone()).collect());
        schema.get("enum").cloned().or(titled)
    };
    if schema["type"] == "array" {
        let about = schema["description"].as_str().unwrap_or_default();
        let list = choices(&schema["items"]).map(|it| format!(" Any of {it}.")).unwrap_or_default();
        let description = format!("{about}{list} Separate several with commas.");
        return json!({"type": "string", "description": description.trim_start()});
    }
    let known = FIELD_KEYWORDS.iter().filter_map(|key| Some((*key, schema.get(key)?.clone())));
    known.chain(choices(schema).map(|choices| ("enum", choices))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(properties: Value) -> Value {
        let params = json!({"message": "Which?", "requestedSchema": {"properties": properties}});
        json!({"method": "elicitation/create", "params": params})
    }

    #[test]
    fn several_forms_are_one_question_whose_answer_goes_back_to_each() {
        let forms = json!({
            "a": form(json!({"size": {"type": "string", "oneOf": [{"const": "s"}, {"const": "m"}]}})),
            "b": form(json!({"tags": {"type": "array", "items": {"enum": ["x", "y"]}}})),
        });
        let mut input_request =
            InputRequest::read(json!({"inputRequests": forms, "requestState": "s1"})).unwrap();
        let asked = input_request.question("shop_buy").unwrap();
        assert!(question::accept(&asked, json!({"a.size": "l"})).is_err());

        let sent =
            Value::Object(input_request.extra_params(&json!({"a.size": "m", "b.tags": "x, y"})));
        assert_eq!(sent["inputResponses"]["b"]["content"], json!({"tags": ["x", "y"]}));
        assert_eq!(sent["requestState"], "s1");
        assert!(
            input_request.take(&json!({"a": sent["inputResponses"]["a"]}))
                && input_request.answer().is_none()
        );
        let second = json!({"action": ACCEPT, "content": {"tags": ["Paris, TX"]}});
        assert!(input_request.take(&json!({"b": second})));
        assert_eq!(
            input_request.extra_params(&input_request.answer().unwrap())["inputResponses"]["b"],
            second
        );
    }

    #[test]
    fn what_no_person_could_answer_is_refused() {
        for requests in [
            json!({}),
            json!({"a": {"method": "sampling/createMessage"}}),
            json!({"a": form(json!({"deep": {"type": "object"}}))}),
        ] {
            assert!(InputRequest::read(json!({"inputRequests": requests})).is_err(), "{requests}");
        }
    }
}
