//! `init`: from a description to a configuration, and to the snippet for an MCP client.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{self, Path};

use effectgate::unstable::{Description, Scheme, survey};
use effectgate_core::text::visible;
use serde_json::json;

use crate::cli::Init;
use crate::exit::{Exit, Failure};
use crate::render;

pub(super) fn run(config: &Path, init: &Init) -> Result<Exit, Failure> {
    let spec = Path::new(&init.spec);
    let read = |name: &str| survey(spec, name, init.base_url.as_deref()).map_err(Failure::Usage);
    let name = match &init.name {
        Some(name) => name.clone(),
        None => name_for(&read("api")?.title),
    };
    let description = read(&name)?;

    let config = path::absolute(config).map_err(Failure::usage)?;
    let spec = path::absolute(spec).map_err(Failure::usage)?;
    // Beside the configuration it is named relatively, so that the two can move together.
    let spec = config.parent().and_then(|folder| spec.strip_prefix(folder).ok()).unwrap_or(&spec);
    let draft = Draft {
        name: &name,
        spec,
        description: &description,
        url_is_chosen: init.base_url.is_some(),
    };
    write_new(&config, &draft.yaml())?;

    let Description { operations, skipped, .. } = &description;
    let mut steps = Vec::new();
    if !draft.knows_server() {
        steps.push(format!(
            "Set `url` in {}: the description does not say where the API is.",
            config.display()
        ));
    }
    steps.push(match draft.variable() {
        Some(variable) => format!("Add the snippet below to your MCP client's configuration, with your credential as {variable}."),
        None => "Add the snippet below to your MCP client's configuration. If the API needs a credential, set `auth` first.".into(),
    });
    steps.push("Reads now flow, and every write waits for you: `effectgate calls`, then `effectgate approve ID`.".into());
    let steps: String =
        steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}\n")).collect();
    render::tell(&format!(
        "Wrote {}, with {} tools and {} skipped operations; `effectgate tools` lists them.\n\n{steps}\n",
        config.display(),
        operations.len(),
        skipped.len(),
    ));

    let program = std::env::current_exe().map_err(Failure::usage)?;
    let mut server = json!({"command": program.to_string_lossy(), "args": ["mcp", "--config", config.to_string_lossy()]});
    if let Some(variable) = draft.variable() {
        server["env"] = json!({variable: "YOUR-CREDENTIAL-HERE"});
    }
    render::print_json(&json!({"mcpServers": {name.as_str(): server}}));
    Ok(Exit::Succeeded)
}

/// The first telling word of a title.
fn name_for(title: &str) -> String {
    const FILLER: &[&str] = &["a", "an", "api", "gate", "openapi", "rest", "swagger", "the"];
    let words = title.split(|it: char| !it.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
    let mut names = words.filter(|word| word.starts_with(char::is_alphabetic) && word.len() <= 24);
    names.find(|name| !FILLER.contains(&name.as_str())).unwrap_or_else(|| "api".to_owned())
}

fn write_new(path: &Path, text: &str) -> Result<(), Failure> {
    File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|why| {
        Failure::usage(match why.kind() {
            ErrorKind::AlreadyExists => format!(
                "{} exists, and init never overwrites; name another with --config",
                path.display()
            ),
            _ => format!("{} cannot be written: {why}", path.display()),
        })
    })
}

struct Draft<'a> {
    name: &'a str,
    spec: &'a Path,
    description: &'a Description,
    url_is_chosen: bool,
}

impl Draft<'_> {
    fn knows_server(&self) -> bool {
        self.description.server.is_some()
            || self.description.operations.iter().any(|it| it.server().is_some())
    }

    /// The environment variable of the credential, if the description asks for one.
    fn variable(&self) -> Option<String> {
        let kind = if matches!(self.description.security.first()?, Scheme::Basic) {
            "PASSWORD"
        } else {
            "TOKEN"
        };
        Some(format!("{}_{kind}", self.name.to_uppercase()))
    }

    fn yaml(&self) -> String {
        let Self { name, description, .. } = self;
        let url = match &description.server {
            // An address on this machine or network is dialled only if the operator has written it.
            Some(server)
                if self.url_is_chosen || server.domain().is_none_or(|name| name == "localhost") =>
            {
                format!("url: {}", quoted(server.as_str()))
            }
            Some(server) => format!(
                "# url: {}    # replaces the description's servers",
                quoted(server.as_str())
            ),
            None if self.knows_server() => {
                "# url: https://api.example.com    # replaces the description's servers".into()
            }
            None => format!(
                "url: {}    # CHANGE THIS",
                quoted(&format!("https://change-me.invalid{}", description.base_path))
            ),
        };
        let secret = format!(
            "{{env: {}}}",
            self.variable().unwrap_or_else(|| format!("{}_TOKEN", name.to_uppercase()))
        );
        let auth = match description.security.first() {
            Some(Scheme::Bearer) => format!("auth: {{bearer: {secret}}}"),
            Some(Scheme::Basic) => {
                format!("auth: {{basic: {{username: CHANGE-ME, password: {secret}}}}}")
            }
            Some(Scheme::Header(header)) => {
                format!("auth: {{header: {}, prefix: \"\", secret: {secret}}}", quoted(header))
            }
            Some(Scheme::Query(query)) => {
                format!("auth: {{query: {}, secret: {secret}}}", quoted(query))
            }
            None => format!("# auth: {{bearer: {secret}}}"),
        };
        let a_write = description
            .operations
            .iter()
            .find(|it| it.method() == "POST")
            .or(description.operations.first());
        let tool =
            a_write.map_or_else(|| format!("{name}_*"), |operation| operation.name().to_owned());
        let spec = quoted(&self.spec.to_string_lossy());
        format!(
            include_str!("init.yaml.in"),
            name = name,
            spec = spec,
            url = url,
            auth = auth,
            tool = tool
        )
    }
}

/// Text from a description as a YAML scalar, which it cannot break out of.
fn quoted(text: &str) -> String {
    visible(&json!(text).to_string()).into_owned()
}
