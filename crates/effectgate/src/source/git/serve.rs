//! Making a call of each request from git, and answering as a git server would.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use effectgate_core::call::{Call, State};
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::json;
use effectgate_core::proposal::Attachment;
use effectgate_core::text::visible;
use effectgate_egress::{Listener, Piece};
use effectgate_load::{carry, heavy, heavy_if};
use effectgate_openapi::Incoming;
use flate2::read::GzDecoder;
use futures_util::stream::{self, StreamExt};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::fetch::Step;
use super::pack::{self, Pack};
use super::report::{Report, message};
use super::repository::{Repository, Service};
use super::updates::{Push, Received};
use super::{GitSource, ancestry, packet};
use crate::request::CallRequest;
use crate::source::protocol::{Answer, Caller, Protocol, Proxied, Reply, Wording, fault_of};

/// How often a read is made when the last was taken for a retry of another, whose reply it did not get.
const MAX_TRIES: usize = 4;

/// What a request asks of a repository.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Endpoint {
    Advertisement(Service),
    Exchange(Service),
}

impl Endpoint {
    /// The endpoint of a request, with the path that leads to its repository.
    fn of<'p>(method: &str, path: &'p str, query: &str) -> Option<(Self, &'p str)> {
        let path = path.strip_prefix('/')?;
        Service::ALL.into_iter().find_map(|service| match method {
            "GET" if query.strip_prefix("service=") == Some(service.name()) => {
                Some((Self::Advertisement(service), path.strip_suffix("/info/refs")?))
            }
            "POST" => Some((
                Self::Exchange(service),
                path.strip_suffix(service.name())?.strip_suffix('/')?,
            )),
            _ => None,
        })
    }

    fn of_request(Proxied { method, path, query, .. }: &Proxied) -> Option<(Self, &str)> {
        Self::of(method, path, query)
    }
}

#[async_trait]
impl Protocol for GitSource {
    fn fits(&self, request: &Incoming<'_>) -> bool {
        Endpoint::of(request.method, request.path, request.query).is_some()
    }

    fn max_body(&self, request: &Proxied) -> usize {
        match Endpoint::of_request(request) {
            Some((Endpoint::Exchange(Service::ReceivePack), _)) => pack::MAX_BYTES,
            _ => json::MAX_BYTES,
        }
    }

    async fn answer(
        self: Arc<Self>,
        caller: Arc<dyn Caller>,
        mut request: Proxied,
    ) -> Result<Answer, Error> {
        let body = decoded(&mut request).await?;
        let (endpoint, path) = Endpoint::of_request(&request).ok_or_else(|| {
            let hint = "Only clones, fetches and pushes over git's smart HTTP protocol are served here. Git LFS is not.";
            with_hint(Code::UnknownTool, "this is no request that the gate takes for a git server", hint)
        })?;
        let repository = Repository::at(path).ok_or_else(|| {
            let hint = "Name it like `team/app.git`, with letters, digits and `._-~+@`.";
            with_hint(Code::BadRequest, "this is not the path of a repository", hint)
        })?;
        let is_v2 = request
            .header("git-protocol")
            .is_some_and(|it| it.split(':').any(|it| it == "version=2"));
        let step = match endpoint {
            Endpoint::Exchange(Service::ReceivePack) => {
                return self.push(caller, repository, body.into()).await.map(Answer::Reply);
            }
            Endpoint::Exchange(Service::UploadPack) => Step::Upload { is_v2 },
            // Pushing has no version 2.
            Endpoint::Advertisement(service) => {
                Step::Advertise { service, is_v2: is_v2 && service == Service::UploadPack }
            }
        };
        self.fetch(caller, &repository, step, &body).await.map(Answer::Reply)
    }

    fn word(&self, request: &Proxied, error: &Error) -> Wording {
        let text = format!("effectgate: {}\n", visible(&error.message));
        let plain = ("content-type", "text/plain; charset=utf-8");
        // Git shows the body of a failure only for its first request, and sends a password only once it is challenged.
        let (status, headers, body) = match Endpoint::of_request(request) {
            _ if error.code == Code::Unauthenticated => (
                None,
                vec![plain, ("www-authenticate", r#"Basic realm="effectgate""#)],
                text.into(),
            ),
            Some((Endpoint::Exchange(Service::ReceivePack), _)) => {
                let report = Report::of_unread(text);
                (
                    Some(200),
                    vec![("content-type", "application/x-git-receive-pack-result")],
                    report.write(true),
                )
            }
            Some((Endpoint::Exchange(Service::UploadPack), _)) => {
                let mut body = Vec::new();
                packet::write(&mut body, format!("ERR {text}"));
                (Some(200), vec![("content-type", "application/x-git-upload-pack-result")], body)
            }
            _ => (None, vec![plain], text.into()),
        };
        Wording { status, headers, body }
    }
}

impl GitSource {
    async fn fetch(
        &self,
        caller: Arc<dyn Caller>,
        repository: &Repository,
        step: Step,
        body: &[u8],
    ) -> Result<Reply, Error> {
        let arguments = arguments_for(&*caller, &self.fetch, json!(repository))?;
        let wait = caller.request(&self.fetch, Value::Null).wait;
        // No key or id applies: only the first request with one would get the reply.
        let request = CallRequest {
            attachment: Some(step.with(body)),
            wait,
            ..CallRequest::new(&self.fetch, arguments)
        };
        for _ in 0..MAX_TRIES {
            let ((listener, mut pieces), caller, request) =
                (Listener::new(), Arc::clone(&caller), request.clone());
            let calling = async move { caller.call(request, Some(listener)).await };
            let calling = AbortOnDropHandle::new(tokio::spawn(carry(calling).in_current_span()));
            let ended = async {
                calling
                    .await
                    .unwrap_or_else(|_| Err(error(Code::Unavailable, "the gate was interrupted")))
            };
            let Some(first) = pieces.recv().await else {
                match *ended.await? {
                    Call { state: State::Succeeded, replayed: false, approval: None, .. } => {
                        return Ok(Reply::whole(&step.media_type(), Vec::new()));
                    }
                    Call { state: State::Succeeded, .. } => continue,
                    call => return Err(fault_of(&call)),
                }
            };
            let pieces = stream::iter([first])
                .chain(stream::poll_fn(move |context| pieces.poll_recv(context)));
            let bytes = pieces.map(|piece| {
                Ok(if let Piece::Bytes(bytes) = piece { bytes } else { Bytes::new() })
            });
            let end = stream::once(async {
                match ended.await.map(|call| call.state) {
                    Ok(State::Succeeded) => Ok(Bytes::new()),
                    _ => Err(io::Error::other("the git server's reply was cut short")),
                }
            });
            return Ok(Reply::streaming(&step.media_type(), bytes.chain(end).boxed()));
        }
        Err(with_hint(
            Code::Unavailable,
            "other fetches of this repository were in the way",
            "Try again.",
        ))
    }

    async fn push(
        &self,
        caller: Arc<dyn Caller>,
        repository: Repository,
        body: Bytes,
    ) -> Result<Reply, Error> {
        let media_type = Service::ReceivePack.media_type("result");
        caller.tool(&self.push)?;
        let Some(Received { push, has_bands, pack_start }) =
            heavy(|| Received::parse(repository, &body)).await?
        else {
            return Ok(Reply::whole(&media_type, Vec::new()));
        };
        let names: Vec<_> = push.updates.iter().map(|update| update.name.clone()).collect();
        let pack = body.slice(pack_start..);
        drop(body);
        let (request, call) = match self.call_push(&*caller, push, pack).await {
            Ok(made) => made,
            Err(refusal) => {
                return Ok(Reply::whole(
                    &media_type,
                    Report::of_refusal(&refusal, &names).write(has_bands),
                ));
            }
        };
        if call.state != State::Pending || request.wait.is_zero() {
            let report = Report::of_call(&call, &names).write(has_bands);
            return Ok(Reply { call: Some(call), ..Reply::whole(&media_type, report) });
        }

        // The link goes out now, since a person can approve only what they have been told of.
        let notice = if has_bands {
            message(&format!("effectgate: {}\n", fault_of(&call).message))
        } else {
            Vec::new()
        };
        let held = call.clone();
        let waiting = async move {
            // With a listener, the wait lasts until a push that is being sent has its outcome.
            let request = CallRequest { approval_id: Some(held.id), ..request };
            let call = caller.call(request, Some(Listener::new().0)).await.unwrap_or(held);
            Ok(Report::of_call(&call, &names).write(has_bands).into())
        };
        let body = stream::iter([Ok(notice.into())]).chain(stream::once(waiting));
        Ok(Reply { call: Some(call), ..Reply::streaming(&media_type, body.boxed()) })
    }

    /// Makes the call without waiting for a person. It also gives the request, without its pack, by which to wait.
    async fn call_push(
        &self,
        caller: &dyn Caller,
        mut push: Push,
        pack: Bytes,
    ) -> Result<(CallRequest, Box<Call>), Error> {
        let mut attachment = None;
        if push.has_pack() {
            let read =
                || Ok::<_, Error>((Pack::read(pack.clone(), push.hash())?, Attachment::new(pack)));
            let (pack, attached) = heavy_if(true, read).await?;
            attachment = Some(attached);
            ancestry::verify(self, caller, &mut push, pack).await?;
        }
        let request = caller.request(&self.push, arguments_for(caller, &self.push, json!(push))?);
        let call = caller
            .call(CallRequest { attachment, wait: Duration::ZERO, ..request.clone() }, None)
            .await?;
        Ok((request, call))
    }
}

/// `arguments`, as an agent gives them to the tool `name`.
fn arguments_for(caller: &dyn Caller, name: &str, mut arguments: Value) -> Result<Value, Error> {
    caller.tool(name)?.drop_agreeing(&mut arguments);
    Ok(arguments)
}

/// Takes the body out of `request`. Git compresses a long list of the commits that it has.
async fn decoded(request: &mut Proxied) -> Result<Vec<u8>, Error> {
    let body = std::mem::take(&mut request.body);
    match request.header("content-encoding") {
        None | Some("identity") => Ok(body),
        Some("gzip" | "x-gzip") => {
            let (mut plain, mut reader) =
                (Vec::new(), GzDecoder::new(&body[..]).take(json::MAX_BYTES as u64 + 1));
            match heavy_if(true, || reader.read_to_end(&mut plain)).await {
                Ok(..=json::MAX_BYTES) => Ok(plain),
                Ok(_) => Err(error(
                    Code::TooLarge,
                    format!(
                        "a compressed request may come to at most {} MiB",
                        json::MAX_BYTES >> 20
                    ),
                )),
                Err(_) => Err(error(Code::BadRequest, "the request cannot be decompressed")),
            }
        }
        Some(_) => {
            Err(error(Code::BadRequest, "the request is compressed with something other than gzip"))
        }
    }
}
