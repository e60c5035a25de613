//! Where each operation's requests go.

use std::sync::Arc;

use serde_json::Value;
use url::Url;

use crate::document::{Document, Version, items, scalar, text};

/// The longest server address, with its variables filled in.
const MAX_ADDRESS_BYTES: usize = 2048;

/// A description's root server, against which those of paths and operations are read.
pub(crate) struct Servers<'d> {
    document: &'d Document,
    root: Option<Arc<Url>>,
    /// The operator has named the one server.
    replaced: bool,
    base_path: String,
}

impl<'d> Servers<'d> {
    pub(crate) fn new(document: &'d Document, replacement: Option<&Url>) -> Self {
        let address = match document.version {
            Version::Swagger => swagger_address(&document.root, &document.root["schemes"]),
            _ => best_address(&document.root["servers"]).unwrap_or_default(),
        };
        Self {
            document,
            root: replacement.cloned().or_else(|| absolute(&address)).map(Arc::new),
            replaced: replacement.is_some(),
            base_path: path_of(&address),
        }
    }

    pub(crate) fn root(&self) -> Option<&Url> {
        self.root.as_deref()
    }

    pub(crate) fn base_path(&self) -> &str {
        &self.base_path
    }

    /// The server of an operation, whose path item has `path_servers`.
    pub(crate) fn of(&self, path_servers: &Value, operation: &Value) -> Option<Arc<Url>> {
        let own = match self.document.version {
            _ if self.replaced => None,
            Version::Swagger => Some(&operation["schemes"])
                .filter(|schemes| self.root.is_some() && !items(schemes).is_empty())
                .map(|schemes| swagger_address(&self.document.root, schemes)),
            _ => best_address(&operation["servers"]).or_else(|| best_address(path_servers)),
        };
        let Some(address) = own else { return self.root.clone() };
        // A relative address starts from where the description is served. That is not known here,
        // and the root server is the best guess.
        let relative = || absolute(self.root()?.join(&address).ok()?.as_str());
        let is_complete = !address.contains('{');
        absolute(&address).or_else(|| relative().filter(|_| is_complete)).map(Arc::new)
    }
}

fn swagger_address(root: &Value, schemes: &Value) -> String {
    let base_path = text(&root["basePath"]).trim_start_matches('/');
    let offers = |scheme| items(schemes).iter().any(|offered| offered == scheme);
    let scheme = if offers("http") && !offers("https") { "http" } else { "https" };
    match text(&root["host"]).trim_end_matches('/') {
        "" => format!("/{base_path}"),
        host if host.contains("://") => format!("{host}/{base_path}"),
        host => format!("{scheme}://{host}/{base_path}"),
    }
}

/// The first absolute address in a list of servers, with TLS if it is also listed so, or else the
/// first of any kind.
fn best_address(servers: &Value) -> Option<String> {
    let addresses = || items(servers).iter().filter_map(address);
    let Some(first) = addresses().find(|address| absolute(address).is_some()) else {
        return addresses().next();
    };
    let secure = first.replacen("http://", "https://", 1);
    addresses().find(|address| *address == secure).or(Some(first))
}

/// A server's address with its variables' defaults. A variable without one keeps its braces.
fn address(server: &Value) -> Option<String> {
    let mut rest = server["url"].as_str()?.trim();
    let mut address = String::new();
    while address.len() <= MAX_ADDRESS_BYTES
        && let Some((before, after)) = rest.split_once('{')
        && let Some((name, after)) = after.split_once('}')
    {
        let variable = &server["variables"][name];
        let value = scalar(&variable["default"]).or_else(|| scalar(&variable["enum"][0]));
        address += before;
        address += &value.unwrap_or_else(|| format!("{{{name}}}"));
        rest = after;
    }
    Some(address + rest)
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
