//! Resources, prompts and completions. Each request is a read of the server that has the thing.

use effectgate::internal::Provider;
use effectgate::internal::mcp::{Feature, code};
use effectgate::internal::text::clip;
use effectgate::{CallRequest, State};
use serde_json::{Value, json};

use super::calling::CallReply;
use super::message::{Era, RpcError};
use super::result::McpResult;
use super::{Exchange, reply};

impl Exchange {
    pub(super) async fn feature(&self, feature: Feature) -> Result<McpResult, RpcError> {
        if let Some(member) = feature.items() {
            let items = self.items(feature).await?.into_iter().map(|(provider, mut item)| {
                let name = item.get_mut("name").filter(|_| feature == Feature::Prompts);
                if let Some(Value::String(name)) = name {
                    name.insert_str(0, &prefix(&provider));
                }
                item
            });
            return Ok(Value::from_iter([(member, items.collect::<Value>())]).into());
        }

        let known = ["uri", "name", "arguments", "ref", "argument", "context"].into_iter();
        let given = known.filter_map(|name| {
            Some((name, self.request.params.get(name).filter(|it| !it.is_null())?.clone()))
        });
        let mut params: Value = given.collect();
        let about =
            if feature == Feature::Completion { params.get_mut("ref") } else { Some(&mut params) };
        let names = about.map(|it| (it["uri"].as_str().map(str::to_owned), it.get_mut("name")));
        let provider = match names {
            Some((Some(uri), _)) => self.owner_of_resource(feature, &uri).await?,
            Some((None, Some(Value::String(name)))) => self.owner_of_prompt(feature, name).await?,
            _ => {
                let why = "it needs a resource's `uri` or a prompt's `name`";
                return Err(RpcError::new(code::INVALID_PARAMS, why));
            }
        };
        let Some(provider) = provider else { return self.not_found(feature) };

        let request = CallRequest::new(feature.tool(&provider.source), params);
        // A client asks for completions at each keystroke. Holding them would fill the approver's inbox with
        // calls whose answers come too late to be of use.
        if feature == Feature::Completion && self.agent.would_wait(&request).await? {
            return self.not_found(feature);
        }
        match self.make(request).await? {
            CallReply::Deferred(result) => Ok(result),
            CallReply::Call(mut call) => match reply::servers_error(&call) {
                _ if call.state == State::Succeeded
                    && let Some(result) = reply::take_servers_result(&mut call) =>
                {
                    Ok(result)
                }
                Some(error)
                    if feature == Feature::Resource
                        && [code::NO_RESOURCE, code::INVALID_PARAMS].contains(&error.code) =>
                {
                    self.not_found(feature)
                }
                Some(error) => Err(error),
                None => Err(reply::no_result(&call)),
            },
        }
    }

    /// The answer where no server has the resource or prompt.
    fn not_found(&self, feature: Feature) -> Result<McpResult, RpcError> {
        let code =
            if self.request.era == Era::Modern { code::INVALID_PARAMS } else { code::NO_RESOURCE };
        let uri = clip(self.request.params["uri"].as_str().unwrap_or_default(), 2000);
        match feature {
            Feature::Resource => {
                Err(RpcError::new(code, "there is no such resource").with(json!({"uri": uri})))
            }
            Feature::Completion => Ok(json!({"completion": {"values": []}}).into()),
            _ => Err(RpcError::new(code::INVALID_PARAMS, "there is no such prompt")),
        }
    }

    async fn items(&self, list: Feature) -> Result<Vec<(Provider, Value)>, RpcError> {
        let lists = self.agent.gather(list).await?.into_iter().filter_map(|(provider, call)| {
            let Value::Array(items) = call.result?.body.get_mut(list.items()?)?.take() else {
                return None;
            };
            Some(items.into_iter().map(move |item| (provider.clone(), item)))
        });
        Ok(lists.flatten().collect())
    }

    /// A URI may say something private, so it is not offered to each server in turn.
    async fn owner_of_resource(
        &self,
        feature: Feature,
        uri: &str,
    ) -> Result<Option<Provider>, RpcError> {
        let mut providers = self.agent.providers(feature).await?;
        if self.agent.providers(Feature::Resource).await?.len() <= 1 {
            return Ok(providers.pop());
        }
        let (resources, templates) =
            tokio::try_join!(self.items(Feature::Resources), self.items(Feature::Templates))?;
        let scored = resources.into_iter().chain(templates).filter_map(|(provider, item)| {
            let known = item["uri"].as_str().or(item["uriTemplate"].as_str())?;
            let shared = known.bytes().zip(uri.bytes()).take_while(|(a, b)| a == b).count();
            (shared > uri.find(':')?).then_some(((known == uri, shared), provider))
        });
        let owner = scored.rev().max_by_key(|(score, _)| *score).map(|(_, owner)| owner);
        Ok(owner.filter(|owner| providers.iter().any(|it| it.source == owner.source)))
    }

    /// The server that has the prompt `name`. `name` is changed to that server's own name for it.
    async fn owner_of_prompt(
        &self,
        feature: Feature,
        name: &mut String,
    ) -> Result<Option<Provider>, RpcError> {
        let (mut unprefixed, prefixed): (Vec<_>, _) =
            self.agent.providers(feature).await?.into_iter().partition(|it| it.is_transparent);
        if let Some(provider) = prefixed.into_iter().find(|it| name.starts_with(&prefix(it))) {
            name.drain(..prefix(&provider).len());
            return Ok(Some(provider));
        }
        if unprefixed.len() > 1 {
            let prompts = self.items(Feature::Prompts).await?;
            let owners: Vec<_> = prompts.iter().filter(|(_, it)| it["name"] == *name).collect();
            unprefixed.retain(|it| owners.iter().any(|(owner, _)| owner.source == it.source));
        }
        Ok(unprefixed.into_iter().next())
    }
}

fn prefix(provider: &Provider) -> String {
    if provider.is_transparent { String::new() } else { format!("{}_", provider.source) }
}
