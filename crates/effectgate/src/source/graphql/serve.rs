//! Making one call of a client's request, and answering as a GraphQL server would.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use apollo_compiler::Name;
use async_trait::async_trait;
use effectgate_core::call::{Call, State};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::json::{self, long};
use effectgate_core::reply::Head;
use effectgate_core::tool::Effect;
use effectgate_load::{Part, heavy, metered};
use effectgate_openapi::Incoming;
use serde_json::{Map, Value, json};

use super::composite::{self, Arguments, Member};
use super::document::{self, Executed, NOT_PERSISTED, Operation, Root};
use super::tools::Api;
use super::{GraphQlSource, SchemaOrigin};
use crate::source::protocol::{
    Answer, Caller, Protocol, Proxied, Reply, Wording, fault_of, in_full,
};

const JSON: &str = "application/json";

/// Under which keys a server's reply has the root fields.
#[derive(Clone, Copy)]
enum Keys {
    /// The client's.
    Own,
    /// A lone field's name, or the aliases of the earlier request that this one retries. The order is the same.
    Other,
}

#[async_trait]
impl Protocol for GraphQlSource {
    fn fits(&self, request: &Incoming<'_>) -> bool {
        request.path.trim_end_matches('/') == self.service.url.path().trim_end_matches('/')
    }

    fn max_body(&self, _: &Proxied) -> usize {
        json::MAX_BYTES
    }

    async fn answer(
        self: Arc<Self>,
        caller: Arc<dyn Caller>,
        request: Proxied,
    ) -> Result<Answer, Error> {
        // A client that takes a base URL adds the endpoint's path itself.
        let path = request.path.trim_end_matches('/');
        if !self.service.url.path().trim_end_matches('/').ends_with(path) {
            return Err(with_hint(
                Code::UnknownTool,
                "this is not the GraphQL endpoint",
                "Check the URL.",
            ));
        }
        let api = self.api(caller.tenant())?;
        Part::Request.hold_parsed(&request.body).await?;
        let executed = metered(|_| document::read(&api, &request)).await;
        let executed =
            executed.map_err(|why| with_hint(Code::BadRequest, why, "Nothing was sent."))?;
        drop(request);

        let Some((tool, arguments)) = heavy(|| self.call_of(&*caller, &executed)).await? else {
            let body = executed.answer(&json!({"data": {}}), Keys::Own);
            return Ok(Answer::Reply(Reply::whole(JSON, body.to_string().into())));
        };
        let is_composite = caller.tool(&tool)?.policy.is_composite;
        let call = caller.call(caller.request(&tool, arguments), None).await?;
        let keys = if is_composite && !call.replayed { Keys::Own } else { Keys::Other };
        Ok(heavy(|| executed.answer_with(call, keys)).await)
    }

    fn word(&self, _: &Proxied, error: &Error) -> Wording {
        let entry = match error.message.starts_with(NOT_PERSISTED) {
            true => {
                json!({"message": NOT_PERSISTED, "extensions": {"code": "PERSISTED_QUERY_NOT_FOUND"}})
            }
            false => entry(error),
        };
        Wording {
            status: None,
            headers: vec![("content-type", JSON)],
            body: json!({"errors": [entry]}).to_string().into(),
        }
    }
}

impl GraphQlSource {
    fn api(&self, tenant: &str) -> Result<Arc<Api>, Error> {
        let api = match &self.schema {
            SchemaOrigin::Document { api, .. } => Some(Arc::clone(api)),
            SchemaOrigin::Introspection { apis, .. } => apis.lock().get(tenant).cloned(),
        };
        let hint = "Nothing was sent. The operator can see why with `effectgate tools`.";
        api.ok_or_else(|| {
            with_hint(Code::Unreachable, "the gate has no schema from this server yet", hint)
        })
    }

    /// The tool and the arguments of the call that executes all of a request. None if there is nothing to send.
    fn call_of(
        &self,
        caller: &dyn Caller,
        executed: &Executed,
    ) -> Result<Option<(String, Value)>, Error> {
        let (mut operations, mut effect) = (Vec::new(), Effect::Read);
        for operation in executed.operations.iter().filter(|it| it.is_sent()) {
            let mut members = Vec::new();
            for (key, root) in
                operation.roots.iter().filter_map(|(key, root)| Some((key, root.as_ref()?)))
            {
                let named = |it: Error| {
                    with_hint(it.code, format!("`{}`: {it}", root.field.definition.name), it.hint)
                };
                let (tool, mut arguments) =
                    (caller.tool(&root.field.tool).map_err(named)?, root.call_arguments());
                if tool.policy.effect_of(&arguments) == Effect::Write {
                    effect = Effect::Write;
                }
                tool.drop_agreeing(&mut arguments);
                members.push(Member {
                    tool: root.field.tool.clone(),
                    key: key.to_string(),
                    arguments,
                });
            }
            operations.push(members);
        }
        Ok(match &mut operations[..] {
            [] => None,
            [members] if members.len() == 1 => {
                members.pop().map(|only| (only.tool, only.arguments))
            }
            _ => {
                Some((composite::name(&self.service.name, effect), json!(Arguments { operations })))
            }
        })
    }
}

impl Executed {
    /// The answer to the request, given its `call`.
    fn answer_with(&self, mut call: Box<Call>, keys: Keys) -> Answer {
        let is_graphql =
            |body: &Value| body.is_array() || body.get("data").or(body.get("errors")).is_some();
        let is_own = call.resolution.is_none();
        let Some(result) =
            call.result.take_if(|it| is_own && !it.truncated && is_graphql(&it.body))
        else {
            return Answer::Call(call);
        };
        let mut body = self.answer(&result.body, keys);
        // The server's errors say what went wrong, and only the gate's says not to try again.
        if call.state == State::Unknown {
            let doubt = entry(&in_full(fault_of(&call)));
            let replies = match &mut body {
                Value::Array(replies) => &mut replies[..],
                reply => slice::from_mut(reply),
            };
            let replies = replies.iter_mut().filter_map(Value::as_object_mut);
            replies
                .filter_map(|it| it.entry("errors").or_insert(json!([])).as_array_mut())
                .for_each(|errors| errors.push(doubt.clone()));
        }
        let status = match result.status {
            // A client may repeat a request that got a server's error.
            Some(500..) if call.state == State::Unknown => 424,
            status => status.unwrap_or(200),
        };
        let head = Head { status, headers: result.headers };
        Answer::Reply(Reply {
            head,
            call: Some(call),
            ..Reply::whole(JSON, long::to_string(&body).into())
        })
    }

    /// The server's `reply`, in the shape that the client has asked for.
    fn answer(&self, reply: &Value, keys: Keys) -> Value {
        // A server that takes no batches refuses the whole in one reply.
        if !reply.is_array() && self.operations.iter().filter(|it| it.is_sent()).count() > 1 {
            return reply.clone();
        }
        let mut replies =
            reply.as_array().map_or(slice::from_ref(reply), Vec::as_slice).iter().cloned();
        let mut answers = self.operations.iter().map(|operation| {
            let reply =
                if operation.is_sent() { replies.next() } else { Some(json!({"data": {}})) };
            operation.answer(reply.unwrap_or_default(), keys)
        });
        if self.is_batch { answers.collect() } else { answers.next().unwrap_or_default() }
    }
}

impl Operation {
    fn is_sent(&self) -> bool {
        self.roots.values().any(Option::is_some)
    }

    fn answer(&self, mut reply: Value, keys: Keys) -> Value {
        let asked =
            self.roots.iter().filter(|(_, root)| root.is_some()).map(|(key, _)| key.as_str());
        let sent: Vec<String> = match (keys, &reply["data"], asked.clone().count()) {
            (Keys::Other, Value::Object(data), count) if data.len() == count => {
                data.keys().cloned().collect()
            }
            (Keys::Other, _, 1) => self
                .roots
                .values()
                .flatten()
                .map(|root| root.field.definition.name.to_string())
                .collect(),
            _ => asked.clone().map(str::to_owned).collect(),
        };
        if let Some(data) = reply.get_mut("data").and_then(Value::as_object_mut) {
            let mut values = sent.iter().map(|key| data.swap_remove(key));
            let member = |(key, root): (&Name, &Option<Root>)| {
                let value = if root.is_some() {
                    values.next().flatten()?
                } else {
                    self.root_type.as_str().into()
                };
                Some((key.to_string(), value))
            };
            *data = self.roots.iter().filter_map(member).collect::<Map<_, _>>();
        }
        let own: HashMap<_, _> = sent.iter().map(String::as_str).zip(asked).collect();
        let errors = reply.get_mut("errors").and_then(Value::as_array_mut).into_iter().flatten();
        for first in errors.filter_map(|it| it.pointer_mut("/path/0")) {
            if let Some(key) = first.as_str().and_then(|it| own.get(it)) {
                *first = (*key).into();
            }
        }
        reply
    }
}

/// An error of the gate's, as one of a reply's `errors`.
fn entry(Error { code, message, call_id, retry_after, .. }: &Error) -> Value {
    json!({"message": message, "extensions": {"code": code, "call_id": call_id, "retry_after": retry_after}})
}
