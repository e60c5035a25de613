//! Where each operation's requests go.

use std::collections::BTreeMap;
use std::sync::Arc;

use url::{Position, Url};

use crate::Options;
use crate::document::{Document, Node, Version};

/// The longest server address, with its variables filled in.
const MAX_ADDRESS_BYTES: usize = 2048;

/// A description's root server, against which those of paths and operations are read.
pub(crate) struct Servers<'d> {
    document: &'d Document<'d>,
    options: &'d Options,
    root: Option<Arc<Url>>,
    base_path: String,
}

impl<'d> Servers<'d> {
    pub(crate) fn new(document: &'d Document<'d>, options: &'d Options) -> Self {
        let mut servers = Self { document, options, root: None, base_path: String::new() };
        let root = document.root();
        let address = match document.version {
            Version::Swagger => servers.swagger_address(root.get("schemes")),
            _ => servers.best_address(root.get("servers")).unwrap_or_else(|| "/".to_owned()),
        };
        let own = resolve(&address, servers.served_from());
        servers.base_path = path_of(own.as_ref().map_or(&address, Url::as_str));
        servers.root = options.url.clone().or(own).map(Arc::new);
        servers
    }

    pub(crate) fn root(&self) -> Option<&Url> {
        self.root.as_deref()
    }

    pub(crate) fn base_path(&self) -> &str {
        &self.base_path
    }

    /// The server of an operation, whose path item has `path_servers`.
    pub(crate) fn of(&self, path_servers: Node<'_>, operation: Node<'_>) -> Option<Arc<Url>> {
        let own = match self.document.version {
            _ if self.options.url.is_some() => None,
            Version::Swagger => Some(operation.get("schemes"))
                .filter(|schemes| self.root.is_some() && !schemes.is_empty())
                .map(|schemes| self.swagger_address(schemes)),
            _ => self
                .best_address(operation.get("servers"))
                .or_else(|| self.best_address(path_servers)),
        };
        let Some(address) = own else { return self.root.clone() };
        // For a description that is not served from anywhere, the root server is the best guess.
        resolve(&address, self.served_from().or(self.root())).map(Arc::new)
    }

    /// Where relative addresses start.
    fn served_from(&self) -> Option<&'d Url> {
        self.options.location.as_ref().filter(|url| matches!(url.scheme(), "http" | "https"))
    }

    fn swagger_address(&self, schemes: Node<'_>) -> String {
        let root = self.document.root();
        let base_path = root.get("basePath").text().trim_start_matches('/');
        let stated =
            ["https", "http"].into_iter().find(|it| schemes.items().any(|s| s.text() == *it));
        match (root.get("host").text().trim_end_matches('/'), self.served_from()) {
            ("", None) => format!("/{base_path}"),
            // The port that the description came from speaks one scheme, whatever is listed.
            ("", Some(from)) => {
                let host = &from[Position::BeforeHost..Position::AfterPort];
                format!("{}://{host}/{base_path}", from.scheme())
            }
            (host, _) if host.contains("://") => format!("{host}/{base_path}"),
            (host, _) => format!("{}://{host}/{base_path}", stated.unwrap_or("https")),
        }
    }

    /// The first absolute address in a list of servers, with TLS if it is also listed so, or else
    /// the first of any kind.
    fn best_address(&self, servers: Node<'_>) -> Option<String> {
        let addresses =
            || servers.items().filter_map(|it| address(it, &self.options.server_variables));
        let Some(first) = addresses().find(|address| absolute(address).is_some()) else {
            return addresses().next();
        };
        let secure = first.replacen("http://", "https://", 1);
        addresses().find(|address| *address == secure).or(Some(first))
    }
}

/// A server's address with its variables filled in. A variable without a value keeps its braces.
fn address(server: Node<'_>, values: &BTreeMap<String, String>) -> Option<String> {
    let mut rest = server.get("url").as_str()?.trim();
    let mut address = String::new();
    while address.len() <= MAX_ADDRESS_BYTES
        && let Some((before, after)) = rest.split_once('{')
        && let Some((name, after)) = after.split_once('}')
    {
        let variable = server.get("variables").get(name);
        let mut stated = [variable.get("default")].into_iter().chain(variable.get("enum").items());
        let value = values.get(name).cloned().or_else(|| stated.find_map(Node::scalar));
        address += before;
        address += &value.unwrap_or_else(|| format!("{{{name}}}"));
        rest = after;
    }
    Some(address + rest)
}

/// An address that is absolute, or else relative to `base`.
fn resolve(address: &str, base: Option<&Url>) -> Option<Url> {
    let base = base.filter(|_| !address.contains('{'));
    absolute(address).or_else(|| absolute(base?.join(address).ok()?.as_str()))
}

fn absolute(address: &str) -> Option<Url> {
    if address.len() > MAX_ADDRESS_BYTES || address.contains('{') {
        return None;
    }
    let scheme = if address.starts_with("//") { "https:" } else { "" };
    let mut url = Url::parse(&format!("{scheme}{address}")).ok()?;
    // Credentials come from the operator, never from a description.
    url.set_username("").ok()?;
    url.set_password(None).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// The path of an address that may be relative, or have a variable for its host.
fn path_of(address: &str) -> String {
    let address = address.split(['?', '#']).next().unwrap_or_default();
    let path = match address.split_once("//") {
        Some((scheme, rest)) if !scheme.contains('/') => rest.split_once('/').unwrap_or_default().1,
        _ => address,
    };
    let segments = path.split('/').filter(|segment| !matches!(*segment, "" | "." | ".."));
    segments.flat_map(|segment| ["/", segment]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_path_is_found_in_any_address() {
        for address in ["https://a.test/v1/", "//a.test/v1", "https://{who}/v1?x", "/v1", "./v1"] {
            assert_eq!(path_of(address), "/v1", "{address}");
        }
        assert_eq!([path_of("https://a.test"), path_of("/"), path_of("")], ["", "", ""]);
    }

    #[test]
    fn only_a_complete_http_address_is_absolute() {
        for address in ["/v1", "a.test", "wss://a.test", "file:///v1", "https://a.test/{v}"] {
            assert_eq!(absolute(address), None, "{address}");
        }
        assert_eq!(absolute("//me:secret@a.test").unwrap().as_str(), "https://a.test/");
    }
}
