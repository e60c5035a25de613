//! What the gate itself reads from a repository: its refs, and the objects that a push does not bring.

use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::http::HttpRequest;
use effectgate_core::secret::Scrubber;
use effectgate_core::text::clip;
use effectgate_egress::{Download, Keyring};
use effectgate_load::heavy_if;
use gix_hash::ObjectId;
use tokio::sync::OnceCell;
use tokio::time::timeout_at;

use super::GitSource;
use super::objects::Objects;
use super::pack::Pack;
use super::packet::{self, Bands, DELIMITER, FLUSH, Packets};
use super::repository::{Repository, Service};

/// The largest list of refs, and the largest pack, that the gate fetches for itself.
const MAX_BYTES: usize = 64 << 20;

/// The most objects that the gate asks for by id, in one fetch.
const MAX_WANTED: usize = 1000;

/// The most of a server's refusal that is read, and that is quoted.
const MAX_REFUSAL_BYTES: usize = 64 << 10;
const MAX_QUOTED: usize = 300;

/// One repository on a source's server, as one tenant can read it.
pub(super) struct Remote<'a> {
    source: &'a GitSource,
    repository: &'a Repository,
    keyring: &'a Keyring,
    scrubber: &'a Scrubber,
    offered: OnceCell<Advertisement>,
}

/// What a server says first.
#[derive(Default)]
pub(super) struct Advertisement {
    is_v2: bool,
    capabilities: Vec<String>,
    /// Each ref's name and id. Version 2 lists none.
    pub(super) refs: Vec<(String, String)>,
}

/// Which objects to fetch.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    /// The commits that lead to `tips` and not to `known`.
    History {
        tips: &'a [ObjectId],
        known: &'a [ObjectId],
    },
    /// These commits with their trees, and with their files unless [`Wanted::Files`] can get those.
    Trees(&'a [ObjectId]),
    Files(&'a [ObjectId]),
}

impl<'a> Remote<'a> {
    pub(super) fn new(
        source: &'a GitSource,
        repository: &'a Repository,
        keyring: &'a Keyring,
        scrubber: &'a Scrubber,
    ) -> Self {
        Self { source, repository, keyring, scrubber, offered: OnceCell::new() }
    }

    /// Sends a request that changes nothing, and fails unless its reply is of `media_type`.
    pub(super) async fn open(
        &self,
        request: &HttpRequest,
        media_type: &str,
    ) -> Result<Download<'a>, Error> {
        let mut reply = self.source.upstream.download(request, self.keyring, self.scrubber).await?;
        let found =
            reply.head.headers.get("content-type").and_then(|it| it.as_str()).unwrap_or_default();
        let (is_git, is_text) = (found.starts_with(media_type), found.starts_with("text/plain"));
        let (code, hint) = match reply.head.status {
            200 if is_git => return Ok(reply),
            200 => (
                Code::UpstreamError,
                "That is not git's smart HTTP protocol. The operator can check the source's `git`.",
            ),
            300..=399 => (Code::UpstreamError, "The repository may have moved. Use its new name."),
            401 | 403 => (
                Code::UpstreamError,
                "The operator can check the source's credential, and what it may do.",
            ),
            404 => (
                Code::NotFound,
                "Check the repository's name, and that the source's credential can see it.",
            ),
            _ => (Code::UpstreamError, "Try again."),
        };
        let text =
            reply.whole(MAX_REFUSAL_BYTES).await.ok().filter(|_| is_text).unwrap_or_default();
        let text = reply.scrubber.text(&String::from_utf8_lossy(&text));
        let message = format!(
            "the git server answered {} {}",
            reply.head.status,
            clip(text.trim(), MAX_QUOTED)
        );
        Err(with_hint(code, message.trim_end(), hint))
    }

    /// A server that does not know version 2 answers in the first.
    pub(super) async fn advertisement(&self, asks_for_v2: bool) -> Result<Advertisement, Error> {
        let request =
            self.repository.advertisement(&self.source.url, Service::UploadPack, asks_for_v2);
        let mut reply =
            self.open(&request, &Service::UploadPack.media_type("advertisement")).await?;
        let body = reply.whole(MAX_BYTES).await?;
        heavy_if(true, || Advertisement::parse(&body, &reply.scrubber)).await
    }

    /// The commit at the tip of the branch that a clone checks out, if that can be had before the deadline of `objects`.
    pub(super) async fn default_branch(&self, objects: &Objects) -> Option<ObjectId> {
        let offered =
            timeout_at(objects.deadline.into(), self.advertisement(false)).await.ok()?.ok()?;
        let (_, id) =
            offered.refs.iter().find(|(name, _)| Some(name.as_str()) == offered.head())?;
        ObjectId::from_hex(id.as_bytes()).ok()
    }

    /// Adds what is `wanted` to `objects`, within their deadline. It gives the commits among that, the newest first.
    pub(super) async fn fetch(
        &self,
        wanted: Wanted<'_>,
        objects: &mut Objects,
    ) -> Result<Vec<ObjectId>, Error> {
        let (Wanted::History { tips: wants, .. } | Wanted::Trees(wants) | Wanted::Files(wants)) =
            wanted;
        if wants.len() > MAX_WANTED {
            return Err(error(Code::TooLarge, "too many objects are missing"));
        }
        let hash = objects.hash;
        let downloading = async {
            let offered = self.offered.get_or_try_init(|| self.advertisement(true)).await?;
            let request = self.repository.exchange(
                &self.source.url,
                Service::UploadPack,
                offered.is_v2,
                offered.request(wanted, hash),
            );
            self.open(&request, &Service::UploadPack.media_type("result"))
                .await?
                .whole(MAX_BYTES)
                .await
        };
        let reply = timeout_at(objects.deadline.into(), downloading).await;
        let reply = reply.map_err(|_| error(Code::NoReply, "the git server took too long"))??;
        heavy_if(true, || {
            let Bands { data, .. } = Bands::of(&reply);
            drop(reply);
            if data.is_empty() {
                return Err(error(Code::UpstreamError, "the git server did not give the objects"));
            }
            let is_history = matches!(wanted, Wanted::History { .. });
            Ok(objects.add(
                Pack::read(data.into(), hash)?,
                if is_history { |kind| kind.is_commit() } else { |_| true },
            ))
        })
        .await
    }
}

impl Advertisement {
    fn parse(body: &[u8], scrubber: &Scrubber) -> Result<Self, Error> {
        let mut offered = Self::default();
        for packet in Packets(body) {
            let packet = packet.map_err(|why| error(Code::UpstreamError, why.message))?;
            let line =
                scrubber.text(&String::from_utf8_lossy(packet.as_slice().unwrap_or_default()));
            let (line, capabilities) = line.split_once('\0').unwrap_or((&line, ""));
            offered.capabilities.extend(capabilities.split_whitespace().map(str::to_owned));
            // A ref's name may end in other white space.
            match line.trim_end_matches('\n').split_once(' ') {
                Some(("ERR", why)) => {
                    return Err(error(
                        Code::UpstreamError,
                        format!("the git server says: {}", clip(why, MAX_QUOTED)),
                    ));
                }
                Some(("version", "2")) => offered.is_v2 = true,
                _ if offered.is_v2 => {
                    let of_fetch = line.strip_prefix("fetch=").unwrap_or_default();
                    offered.capabilities.extend(of_fetch.split_whitespace().map(str::to_owned));
                }
                Some((id, name)) if name.starts_with("refs/") && !name.ends_with("^{}") => {
                    offered.refs.push((name.to_owned(), id.to_owned()))
                }
                _ => {}
            }
        }
        Ok(offered)
    }

    /// The branch that a clone checks out.
    pub(super) fn head(&self) -> Option<&str> {
        self.capabilities.iter().find_map(|it| it.strip_prefix("symref=HEAD:"))
    }

    fn request(&self, wanted: Wanted<'_>, hash: gix_hash::Kind) -> Vec<u8> {
        let (wants, haves, filter) = match wanted {
            Wanted::History { tips, known } => (tips, known, Some("tree:0")),
            // Only version 2 is sure to give a file by its id.
            Wanted::Trees(commits) => (commits, &[][..], self.is_v2.then_some("blob:none")),
            Wanted::Files(files) => (files, &[][..], None),
        };
        let filter = filter.filter(|_| self.capabilities.iter().any(|it| it == "filter"));
        let format = (hash == gix_hash::Kind::Sha256).then_some("object-format=sha256");

        let (mut out, mut capabilities) = (Vec::new(), None);
        if self.is_v2 {
            ["command=fetch"].into_iter().chain(format).for_each(|it| packet::write(&mut out, it));
            out.extend(DELIMITER);
            ["ofs-delta", "no-progress"].into_iter().for_each(|it| packet::write(&mut out, it));
        } else {
            let optional: Vec<_> = filter.map(|_| "filter").into_iter().chain(format).collect();
            capabilities =
                Some(format!(" side-band-64k ofs-delta no-progress {}", optional.join(" ")));
        }
        for id in wants {
            packet::write(
                &mut out,
                format!("want {id}{}\n", capabilities.take().unwrap_or_default().trim_end()),
            );
        }
        if matches!(wanted, Wanted::Trees(_)) {
            packet::write(&mut out, "deepen 1\n");
        }
        filter.into_iter().for_each(|filter| packet::write(&mut out, format!("filter {filter}\n")));
        if !self.is_v2 {
            out.extend(FLUSH);
        }
        haves.iter().for_each(|id| packet::write(&mut out, format!("have {id}\n")));
        packet::write(&mut out, "done\n");
        if self.is_v2 {
            out.extend(FLUSH);
        }
        out
    }
}
