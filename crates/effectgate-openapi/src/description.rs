//! Importing a description: every operation becomes a tool, or is skipped with a reason.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use effectgate_core::http::is_token;
use serde::Serialize;
use url::Url;

use crate::body::BodyReader;
use crate::document::{Document, Node};
use crate::error::{ImportError, Unusable};
use crate::link::Targets;
use crate::media;
use crate::name::{self, Identity};
use crate::operation::{ApiCommon, Operation};
use crate::parameter::{self, Declared, Location, Parameter};
use crate::request::Blueprint;
use crate::schema::Library;
use crate::secrets::ReplySecrets;
use crate::security::{self, Reserved, Scheme};
use crate::server::Servers;
use crate::template::Template;

/// The keys of a path item that hold an operation.
const METHODS: [&str; 9] =
    ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];

/// The longest path that an operation may have.
const MAX_PATH_BYTES: usize = 4096;

/// What the operator says about a source.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The source's name, which starts the name of each of its tools.
    pub source: String,
    /// Replaces every server, those of paths and operations too, with its base path.
    pub url: Option<Url>,
    /// Headers, in any case, that the gate fills itself. They are never offered as arguments.
    pub gate_headers: Vec<String>,
    /// Query parameters that the gate fills itself. They are never offered as arguments.
    pub gate_query: Vec<String>,
    /// Headers to offer as optional strings on every operation that does not declare them. One that
    /// belongs to the gate or the transport, or that HTTP cannot name, is left out.
    pub extra_headers: Vec<String>,
    /// The `file:` or `http(s):` URL of the description. References to other files start from it,
    /// and if it is `http(s):` so do relative servers and Swagger's missing host.
    pub location: Option<Url>,
    /// Values for the servers' variables, in place of their defaults.
    pub server_variables: BTreeMap<String, String>,
    /// Spells the parts of a form's field as `a[b]` and `a[]`, where the description does not say how.
    pub form_brackets: bool,
    /// Fills [`Description::secrets`]. That reads the schemas of replies, which no call needs.
    pub find_secrets: bool,
}

/// What a description offers.
#[derive(Debug)]
pub struct Description {
    /// The API's title; empty if it has none.
    pub title: String,
    /// [`Options::url`], or else the description's own server if that is absolute.
    pub server: Option<Url>,
    /// The path of the description's own server, such as `/v1`. It never ends in a slash.
    pub base_path: String,
    /// The tools, in the description's order.
    pub operations: Vec<Operation>,
    /// The operations that could not become tools.
    pub skipped: Vec<Skipped>,
    /// The ways to present a credential, best guess first.
    pub security: Vec<Scheme>,
    /// The secrets in its replies, if [`Options::find_secrets`] asks for them.
    pub secrets: ReplySecrets,
}

/// An operation that could not become a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Skipped {
    /// The method, in capitals; `*` where a whole path could not be read.
    pub method: String,
    /// The path, as the description spells it.
    pub path: String,
    /// Why, for the operator.
    pub reason: String,
    /// The `operationId`.
    #[serde(skip)]
    pub id: Option<String>,
}

/// Reads a Swagger 2.0 or OpenAPI 3.x description, in JSON or YAML, gzipped or not.
///
/// A faulty operation does not fail the import: it is listed in [`Description::skipped`].
pub fn import(document: &[u8], options: &Options) -> Result<Description, ImportError> {
    import_with(document, options, &mut |_| Err("bundle the description into one".to_owned()))
}

/// Reads a description that may refer to other files, as [`import`] reads one that does not. `load` gets an absolute
/// URL without a fragment, at most once for each file and only if it is needed. Its error becomes the reason why
/// operations are skipped.
pub fn import_with(
    document: &[u8],
    options: &Options,
    load: &mut dyn FnMut(&Url) -> Result<Vec<u8>, String>,
) -> Result<Description, ImportError> {
    let load = RefCell::new(load);
    let load = |url: &Url| load.borrow_mut()(url);
    let document = Document::new(document, options.location.as_ref(), &load)?;
    let (entries, mut skipped) = entries(&document)?;
    let (servers, reserved) = (Servers::new(&document, options), Reserved::new(&document, options));
    let library = Library::new(&document, &reserved);

    let mut reader = OperationReader {
        document: &document,
        servers: &servers,
        reserved: &reserved,
        options,
        library,
    };

    // Operations that are skipped still hold their names, so that mending one renames no other.
    let names = name::assign(&options.source, entries.iter().map(|entry| &entry.identity));
    let security = security::schemes(&document, entries.iter().map(|entry| entry.operation));
    let mut tools = Vec::with_capacity(entries.len());
    for (entry, name) in entries.into_iter().zip(names) {
        match (reader.blueprint(&entry), name.ok_or(Unusable::NameTaken)) {
            (Ok(blueprint), Ok(name)) => tools.push((entry, name, blueprint)),
            (Err(why), _) | (_, Err(why)) => skipped.push(Skipped::new(entry.identity, &why)),
        }
    }

    let targets = tools.iter().map(|(entry, name, blueprint)| (entry, (&**name, blueprint)));
    let targets = Targets::new(&document, targets);
    let links: Vec<_> = tools.iter().map(|(entry, ..)| targets.links_of(entry.operation)).collect();
    let definitions = reader.library.finish();
    let searched = tools.iter().filter(|_| options.find_secrets).map(|(entry, ..)| entry);
    let secrets = ReplySecrets::find(&document, searched);
    let shared = Arc::new(ApiCommon { definitions, reserved: reserved.clone() });
    let operations = tools.into_iter().zip(links).map(|((entry, name, blueprint), links)| {
        Operation::new(name, entry, blueprint, links, Arc::clone(&shared))
    });
    Ok(Description {
        title: document.root().get("info").get("title").scalar().unwrap_or_default(),
        server: servers.root().cloned(),
        base_path: servers.base_path().to_owned(),
        operations: operations.collect(),
        skipped,
        security,
        secrets,
    })
}

impl Skipped {
    fn new(Identity { id, method, path }: Identity, why: &Unusable) -> Self {
        Self { method, path, reason: why.to_string(), id }
    }
}

/// An operation as it stands in the document.
pub(crate) struct RawOperation<'d> {
    pub(crate) identity: Identity,
    pub(crate) operation: Node<'d>,
    /// Its path item's `parameters`.
    pub(crate) parameters: Node<'d>,
    /// Its path item's `servers`.
    pub(crate) servers: Node<'d>,
}

/// Every operation, and what is skipped before it can be read as one.
fn entries<'d>(
    document: &'d Document<'d>,
) -> Result<(Vec<RawOperation<'d>>, Vec<Skipped>), ImportError> {
    let unreadable = |why: Unusable| ImportError::Paths(why.to_string());
    let paths = document.resolve(document.root().get("paths")).map_err(unreadable)?;
    if !paths.is_object() && !paths.is_null() {
        return Err(unreadable(Unusable::Malformed("it is not an object")));
    }
    let (mut entries, mut skipped) = (Vec::new(), Vec::new());
    for (path, own) in paths.members().filter(|(path, _)| !path.starts_with("x-")) {
        let identity = |method: &str, operation: Node<'_>| Identity {
            id: operation.get("operationId").scalar().filter(|id| !id.trim().is_empty()),
            method: method.to_ascii_uppercase(),
            path: path.to_owned(),
        };
        let referred = match path_item(document, path, own) {
            Ok(referred) => referred,
            Err(why) => {
                skipped.push(Skipped::new(identity("*", own), &why));
                continue;
            }
        };
        // Unlike other objects, a path item keeps what is written beside its `$ref`.
        let field = |key: &str| own.find(key).unwrap_or(referred.get(key));
        let inherited = referred.members().filter(|(key, _)| own.find(key).is_none());
        let usual = own.members().chain(inherited);
        let usual = usual.filter(|(key, _)| METHODS.iter().any(|it| it.eq_ignore_ascii_case(key)));
        for (method, operation) in usual.chain(field("additionalOperations").members()) {
            let (parameters, servers) = (field("parameters"), field("servers"));
            // No version allows a `$ref` here, yet descriptions use one. If it is faulty, the
            // reader meets it again and says so.
            let operation = document.resolve(operation).unwrap_or(operation);
            let identity = identity(method, operation);
            entries.push(RawOperation { identity, operation, parameters, servers });
        }
    }
    Ok((entries, skipped))
}

fn path_item<'d>(
    document: &'d Document<'d>,
    path: &str,
    own: Node<'d>,
) -> Result<Node<'d>, Unusable> {
    match document.resolve(own)? {
        _ if path.len() > MAX_PATH_BYTES => Err(Unusable::Malformed("its path is too long")),
        item if item.is_object() || item.is_null() => Ok(item),
        _ => Err(Unusable::Malformed("its path item is not an object")),
    }
}

/// What all operations are read against.
struct OperationReader<'d> {
    document: &'d Document<'d>,
    servers: &'d Servers<'d>,
    reserved: &'d Reserved,
    options: &'d Options,
    library: Library<'d>,
}

impl<'d> OperationReader<'d> {
    fn blueprint(&mut self, entry: &RawOperation<'d>) -> Result<Blueprint, Unusable> {
        let Self { document, servers, reserved, options, ref mut library } = *self;
        let method = &*entry.identity.method;
        // `CONNECT` would open a tunnel rather than make a call.
        if !is_token(method) || method == "CONNECT" {
            return Err(Unusable::Needs(format!("the method `{method}`")));
        }
        let operation = document.resolve(entry.operation)?;
        if !operation.is_object() {
            return Err(Unusable::Malformed("the operation is not an object"));
        }
        let declared = Declared::merge(document, entry.parameters, operation.get("parameters"))?;
        let (covered, declared): (Vec<_>, Vec<_>) =
            declared.into_iter().partition(|parameter| reserved.covers(parameter));
        let mut withheld = covered.into_iter().map(|it| (it.place, it.name)).collect();
        let mut template = Template::parse(&entry.identity.path)?;
        let brackets = options.form_brackets;
        let body =
            BodyReader { document, reserved, library, method, brackets, withheld: &mut withheld };
        let mut blueprint = Blueprint {
            server: servers.of(entry.servers, operation),
            body: body.read(operation, &declared)?,
            parameters: parameter::read(document, &declared, &mut template, library)?,
            template,
            accept: media::accept(document, operation),
            withheld,
        };
        for name in &options.extra_headers {
            if is_token(name)
                && !reserved.covers_header(name)
                && blueprint.parameter(Some(Location::Header), name).is_none()
            {
                blueprint.parameters.push(Parameter::extra_header(name, &blueprint.parameters));
            }
        }
        Ok(blueprint)
    }
}
