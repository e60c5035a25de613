//! Naming a repository, for rules and for its server.

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::Fault;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use url::Url;

const MAX_LENGTH: usize = 512;

/// The two programs that a git server runs for its clients.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Service {
    UploadPack,
    ReceivePack,
}

/// A repository, as it stands in a call's arguments.
///
/// Most servers take `Team/App` and `team/app.git` for one repository. Rules get one name for it, so that no spelling
/// gets round them, and the server gets the client's own, in case it is one that tells them apart.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Repository {
    #[serde(rename = "repository")]
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

impl Service {
    pub(super) const ALL: [Self; 2] = [Self::UploadPack, Self::ReceivePack];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::UploadPack => "git-upload-pack",
            Self::ReceivePack => "git-receive-pack",
        }
    }

    /// `part` is `advertisement`, `request` or `result`.
    pub(super) fn media_type(self, part: &str) -> String {
        format!("application/x-{}-{part}", self.name())
    }
}

impl Repository {
    /// The repository at `path`, unless a server might take that path for another's.
    pub(super) fn at(path: &str) -> Option<Self> {
        let lower = path.to_ascii_lowercase();
        let name = lower.strip_suffix(".git").unwrap_or(&lower);
        let is_plain = |part: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-~+@".contains(&byte);
            !part.is_empty()
                && part.bytes().all(is_allowed)
                && !part.ends_with('.')
                && !part.ends_with(".git")
        };
        (path.len() <= MAX_LENGTH && name.split('/').all(is_plain)).then(|| Self {
            name: name.to_owned(),
            path: (path.strip_suffix(".git") != Some(name)).then(|| path.to_owned()),
        })
    }

    /// The schemas of its arguments.
    pub(super) fn properties() -> Map<String, Value> {
        let text =
            |about: &str| json!({"type": "string", "maxLength": MAX_LENGTH, "description": about});
        Map::from_iter([
            (
                "repository".into(),
                text("The repository, in lower case and without `.git`, such as `team/app`."),
            ),
            (
                "path".into(),
                text(
                    "The repository's path on the server, if that is not `repository` with `.git`.",
                ),
            ),
        ])
    }

    /// Fails unless the name is the one that [`Repository::at`] gives the path.
    pub(super) fn check(&self) -> Result<(), Vec<Fault>> {
        if Self::at(&self.path()).is_some_and(|it| it.name == self.name) {
            return Ok(());
        }
        let message = "must be like `team/app`, in lower case and without `.git`; another spelling of it goes in `path`";
        Err(vec![Fault::new("repository", message)])
    }

    /// The request for the refs and capabilities that `service` has to offer.
    pub(super) fn advertisement(&self, base: &Url, service: Service, is_v2: bool) -> HttpRequest {
        self.request("GET", base, &format!("info/refs?service={}", service.name()), is_v2)
    }

    /// The request that gives `body` to `service`.
    pub(super) fn exchange(
        &self,
        base: &Url,
        service: Service,
        is_v2: bool,
        body: Vec<u8>,
    ) -> HttpRequest {
        let mut request = HttpRequest { body, ..self.request("POST", base, service.name(), is_v2) };
        request.headers.push(("content-type".into(), service.media_type("request")));
        request.headers.push(("accept".into(), service.media_type("result")));
        request
    }

    fn request(&self, method: &str, base: &Url, endpoint: &str, is_v2: bool) -> HttpRequest {
        let url = format!("{}/{}/{endpoint}", base.as_str().trim_end_matches('/'), self.path());
        let version = is_v2.then(|| ("git-protocol".to_owned(), "version=2".to_owned()));
        HttpRequest {
            method: method.into(),
            url,
            headers: version.into_iter().collect(),
            body: Vec::new(),
        }
    }

    fn path(&self) -> String {
        self.path.clone().unwrap_or_else(|| format!("{}.git", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_repository_has_one_name_or_none() {
        for path in ["team/app.git", "team/app", "Team/APP.git", "team/app.GIT"] {
            let repository = Repository::at(path).unwrap();
            assert_eq!((repository.name.as_str(), repository.path()), ("team/app", path.into()));
        }
        assert_eq!(Repository::at("team/.github.git").unwrap().name, "team/.github");
        for path in [
            "",
            ".git",
            "team//app",
            "team/app/",
            "team/app/.git",
            "team/app.git.git",
            "x/../team/app",
            "./team/app",
            "team/app.",
            "team/%61pp",
            "team/app;x",
            "team\\app",
        ] {
            assert!(Repository::at(path).is_none(), "{path}");
        }
    }
}
