//! Which URLs a draft may fetch.
//!
//! An agent with no network can still write a URL into the project, with whatever it wants to send in the query.
//! So until a person agrees, a draft fetches only the URLs that were accepted, and only by the accepted route.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use url::Url;

use super::documents::Place;
use super::draft::Trust;
use super::record::Record;
use crate::config::{Config, Owner};

/// The keys of a source that say how its description is reached.
const ROUTE_KEYS: [&str; 3] = ["outbound_proxy", "tls", "allow_private"];

/// A URL that a source wants fetched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Download {
    pub(crate) source: String,
    pub(crate) url: String,
}

/// What one draft may fetch, and what it has been refused.
pub(super) struct Downloads {
    accepted: BTreeSet<Download>,
    /// The sources that may fetch any URL.
    allowed: Mutex<BTreeSet<String>>,
    withheld: Mutex<BTreeSet<Download>>,
}

impl Downloads {
    /// For `draft`, which is compared with the configuration and the record in `earlier`.
    pub(super) fn new(draft: &Config, trust: Trust, earlier: Option<(&Config, &Record)>) -> Self {
        let before = |name: &str| earlier.and_then(|(it, _)| it.plain["sources"].get(name));
        let keeps_route = |name: &str| {
            let now = &draft.plain["sources"][name];
            before(name).is_some_and(|was| ROUTE_KEYS.iter().all(|key| was[key] == now[key]))
        };
        let documents = earlier.into_iter().flat_map(|(_, record)| &record.documents);
        let accepted = documents.filter_map(|it| match (&it.owner, &it.place) {
            (Owner::Source(source), Place::Url(url)) if keeps_route(source) => {
                Some(Download { source: source.clone(), url: url.clone() })
            }
            _ => None,
        });
        // A user who adds to the file vouches only for the new sources.
        let names = draft.file.sources.keys().map(|name| name.value.0.clone());
        let allowed = names.filter(|name| trust == Trust::User && before(name).is_none());
        let downloads = Self {
            accepted: accepted.collect(),
            allowed: Mutex::new(allowed.collect()),
            withheld: Mutex::default(),
        };
        // These are known without compiling, which would stop at the first.
        for (name, source) in &draft.file.sources {
            if let Some(url) = source.description_url() {
                downloads.permits(&Owner::Source(name.value.0.clone()), &url);
            }
        }
        downloads
    }

    /// Whether `owner` may fetch `url`. A refusal is remembered.
    pub(super) fn permits(&self, owner: &Owner, url: &Url) -> bool {
        let Owner::Source(source) = owner else { return false };
        let download = Download { source: source.clone(), url: url.to_string() };
        let is_permitted =
            self.accepted.contains(&download) || self.allowed.lock().contains(source);
        self.withheld.lock().extend((!is_permitted).then_some(download));
        is_permitted
    }

    pub(super) fn withheld(&self) -> Vec<Download> {
        self.withheld.lock().iter().cloned().collect()
    }

    /// Lets the sources that have been refused a URL fetch it, and whatever it refers to.
    pub(super) fn allow(&self) {
        let withheld = std::mem::take(&mut *self.withheld.lock());
        self.allowed.lock().extend(withheld.into_iter().map(|it| it.source));
    }
}

impl Config {
    /// This draft without the sources whose own description is `withheld`, so that the rest can be examined.
    pub(crate) fn without_sources_of(mut self, withheld: &[Download]) -> Self {
        let Self { file, plain, .. } = &mut self;
        file.sources.retain(|name, source| {
            let name = &name.value.0;
            let url = source.description_url();
            let download = url.map(|url| Download { source: name.clone(), url: url.into() });
            let is_withheld = download.is_some_and(|it| withheld.contains(&it));
            if let Some(sources) = plain["sources"].as_object_mut().filter(|_| is_withheld) {
                sources.shift_remove(name);
            }
            !is_withheld
        });
        self
    }
}
