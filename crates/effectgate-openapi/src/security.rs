//! Credentials: how an API takes them, and the parameters that an agent must therefore not set.

use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::IndexSet;

use crate::Options;
use crate::document::{Document, Node, Version};
use crate::name::count;
use crate::parameter::{Declared, Location};

/// Headers that frame a message, steer its connection or carry a credential.
const TRANSPORT_HEADERS: [&str; 16] = [
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// What a description calls a token that is its credential.
const CREDENTIAL_PHRASES: [&str; 5] =
    ["authentication token", "authorization token", "auth token", "access token", "api token"];

/// Whether the header with this lower-case name is one that no argument can ever set.
pub fn is_transport_header(name: &str) -> bool {
    name == "accept" || TRANSPORT_HEADERS.contains(&name)
}

/// A way to present a credential.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    /// `Authorization: Bearer`, as OAuth 2 and OpenID Connect also use.
    Bearer,
    /// `Authorization: Basic`.
    Basic,
    /// A key in the header of this name.
    Header(String),
    /// A key in the query parameter of this name.
    Query(String),
}

impl Scheme {
    fn read(declaration: Node<'_>) -> Option<Self> {
        let field = |key| declaration.get(key).text().to_ascii_lowercase();
        let name =
            || Some(declaration.get("name").text().to_owned()).filter(|name| !name.is_empty());
        match (&*field("type"), &*field("scheme"), &*field("in")) {
            ("oauth2" | "openidconnect", ..) | ("http", "bearer", _) => Some(Self::Bearer),
            ("basic", ..) | ("http", "basic", _) => Some(Self::Basic),
            ("apikey", _, "header") => name().map(Self::Header),
            ("apikey", _, "query") => name().map(Self::Query),
            _ => None,
        }
    }
}

/// The declared schemes: first those that the root asks for, then those that most operations do.
pub(crate) fn schemes<'d>(
    document: &'d Document<'d>,
    operations: impl Iterator<Item = Node<'d>>,
) -> Vec<Scheme> {
    let asked_by = |object: Node<'d>| {
        object.get("security").items().flat_map(Node::members).map(|(name, _)| name)
    };
    let by_root: IndexSet<_> = asked_by(document.root()).collect();
    let uses = count(operations.flat_map(asked_by));
    let mut declared: Vec<_> = declarations(document).collect();
    declared.sort_by_key(|(name, _)| {
        (by_root.get_index_of(name).unwrap_or(usize::MAX), Reverse(uses.get(name)))
    });
    let distinct: IndexSet<_> = declared.iter().filter_map(|(_, it)| Scheme::read(*it)).collect();
    distinct.into_iter().collect()
}

fn declarations<'d>(document: &'d Document<'d>) -> impl Iterator<Item = (&'d str, Node<'d>)> {
    let root = document.root();
    root.get("securityDefinitions")
        .members()
        .chain(root.get("components").get("securitySchemes").members())
        .filter_map(|(name, declaration)| Some((name, document.resolve(declaration).ok()?)))
}

/// The names that belong to the gate or the transport, in lower case: many servers ignore case in
/// a query too.
#[derive(Clone, Default)]
pub(crate) struct Reserved {
    names: HashSet<(Location, String)>,
    takes_bearer: bool,
}

impl Reserved {
    pub(crate) fn new(document: &Document, options: &Options) -> Self {
        let mut reserved = Self::default();
        reserved.add(Location::Header, TRANSPORT_HEADERS);
        reserved.add(Location::Header, &options.gate_headers);
        reserved.add(Location::Query, &options.gate_query);
        if document.version != Version::Swagger {
            // OpenAPI 3 says to ignore a parameter of this name.
            reserved.add(Location::Header, ["accept"]);
        }
        for (_, declaration) in declarations(document) {
            reserved.takes_bearer |= Scheme::read(declaration) == Some(Scheme::Bearer);
            if declaration.get("type").text().eq_ignore_ascii_case("apikey")
                && let Some(place) = Location::named(declaration.get("in").text())
            {
                reserved.add(place, [declaration.get("name").text()]);
            }
        }
        if reserved.takes_bearer {
            // RFC 6750's other place for the token.
            reserved.add(Location::Query, ["access_token"]);
        }
        reserved
    }

    pub(crate) fn contains(&self, place: Location, name: &str) -> bool {
        self.names.contains(&(place, name.to_ascii_lowercase()))
    }

    /// Whether this parameter is withheld from agents.
    pub(crate) fn covers(&self, parameter: &Declared<'_>) -> bool {
        let Declared { name, place, object } = parameter;
        match place {
            Location::Form => self.covers_field(name, *object, || parameter.required()),
            Location::Path | Location::Body | Location::QueryString => false,
            Location::Header if self.covers_header(name) => true,
            _ => {
                self.contains(*place, name)
                    || self.restates_credential(name, *object, || parameter.required())
            }
        }
    }

    /// Whether a header of this name is withheld, whatever a description says of it.
    pub(crate) fn covers_header(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case("token") || self.contains(Location::Header, name)
    }

    /// Whether this field of a form is withheld. Many servers read a form and a query as one.
    pub(crate) fn covers_field(
        &self,
        name: &str,
        field: Node<'_>,
        required: impl Fn() -> bool,
    ) -> bool {
        self.contains(Location::Query, name) || self.restates_credential(name, field, required)
    }

    /// Some descriptions list their credential as a parameter called `token`, with nothing to tie it
    /// to a scheme. Others call a cursor or an invitation so, and those say what they mean.
    fn restates_credential(
        &self,
        name: &str,
        object: Node<'_>,
        required: impl Fn() -> bool,
    ) -> bool {
        name.eq_ignore_ascii_case("token")
            && match &*object.get("description").text().to_ascii_lowercase() {
                "" => self.takes_bearer && required(),
                about => CREDENTIAL_PHRASES.iter().any(|phrase| about.contains(phrase)),
            }
    }

    fn add(&mut self, place: Location, names: impl IntoIterator<Item = impl AsRef<str>>) {
        self.names
            .extend(names.into_iter().map(|name| (place, name.as_ref().to_ascii_lowercase())));
    }
}
