//! From an API's description to a source.

use std::io::{self, IsTerminal};
use std::path::{self, Path};

use effectgate::internal::text::clip;
use effectgate::internal::{Description, Protection, Scheme, inspect};
use serde_json::{Value, json};
use url::Url;

use super::credentials::{self, Credentials};
use super::draft::Draft;
use super::new_sources::{NewSources, unique};
use super::preset::Preset;
use super::suppression::{INCOMPLETE, Suppression};
use super::wrap::secrecy;
use super::yaml;
use crate::cli::{Global, Import};
use crate::commands::config_file;
use crate::exit::Failure;
use crate::render;

/// Stands for a user's name that was not given.
const NO_USER: &str = "CHANGE-ME";

/// How much of a source's name begins its companions', which leaves room for a suffix and a number.
const MAX_STEM: usize = 19;

/// `existing` are the sources that the configuration has already.
pub(super) fn source(
    spec: &str,
    import: &Import,
    global: &Global,
    existing: &Value,
    mut credentials: Credentials,
) -> Result<NewSources, Failure> {
    // Both URLs would be written into the file, which is likely to be committed.
    if secrecy::is_in_url(spec) {
        return Err(Failure::usage(
            "the description's URL seems to hold a secret, which must not go into the configuration; download the description to a file, and name that file",
        ));
    }
    if import.base_url.as_deref().is_some_and(secrecy::is_in_url) {
        return Err(Failure::usage(
            "--base-url seems to hold a secret, which must not go into the configuration; leave it out of the URL, and give it as the source's credential",
        ));
    }
    // A draft uses no tool's name, so any name for the source serves until the title is known.
    let name = import.name.as_deref().unwrap_or("api");
    let description = inspect(spec, name, import.base_url.as_deref()).map_err(Failure::Usage)?;
    let name = import.name.clone().unwrap_or_else(|| name_for(&description.title));
    if existing.get(&name).is_some() {
        return Err(Failure::usage(format!(
            "there is a source `{name}` already; name this one with --name"
        )));
    }

    let mut preset = if import.no_preset { None } else { Preset::recognise(&description)? };
    let absent = preset.as_mut().map(|preset| preset.fit(&description)).unwrap_or_default();

    let mut tools = vec![Protection::default(); description.operations.len()];
    preset.iter().for_each(|preset| preset.protect(&description, &mut tools));
    let taken = preset.as_ref().map(Preset::keys).unwrap_or_default();
    let suppression = Suppression::new(&description, &tools, &taken);

    let secret = preset.as_ref().map(|_| token(&name, &mut credentials)).transpose()?;
    let (auth, lacking) = match preset.as_ref().zip(secret.as_ref()) {
        Some((preset, secret)) => (preset.auth(secret), None),
        None => auth(&name, &description, &mut credentials)?,
    };
    let draft = Draft {
        name: &name,
        location: &location(spec, &config_file::path(global)?)?,
        description: &description,
        preset: preset.as_ref(),
        suppression: &suppression,
        auth: &auth,
        url_is_chosen: import.base_url.is_some(),
    };
    let (mut yaml, mut report) = (draft.yaml(), report(&draft, &absent));
    for (companion, secret) in
        preset.iter().flat_map(|it| &it.companions).zip(secret.iter().cycle())
    {
        let stem: String = name.chars().take(MAX_STEM).collect();
        let own = unique(&(stem + &companion.suffix), |it| existing.get(it).is_some());
        yaml += &companion.yaml(&own, &draft.api_url(), secret);
        report += &format!("It also has the source `{own}`, for {}.\n", companion.purpose);
    }
    let no_url = match preset.as_ref().is_some_and(|it| !it.companions.is_empty()) {
        true => {
            "Set the source's `url`, and each other `change-me.invalid`, since the description does not say where the API is"
        }
        false => "Set the source's `url`, since the description does not say where the API is",
    };
    let edits = (!draft.knows_server()).then_some(no_url).into_iter().chain(lacking);
    let activate = format!("{} activate", config_file::command(global));
    Ok(NewSources {
        yaml,
        example_tool: draft.example_tool(),
        report: report + &credentials.report(),
        todo: edits.map(|edit| format!("{edit}. Then accept your edit:\n{activate}")).collect(),
        first_name: name,
        credentials,
        folders: Vec::new(),
        wrapped: None,
    })
}

/// The lines of the source's `auth`, and the edit that they still need.
fn auth(
    name: &str,
    description: &Description,
    credentials: &mut Credentials,
) -> Result<(String, Option<&'static str>), Failure> {
    let variable = |kind: &str| format!("{}_{kind}", name.to_uppercase());
    let mut token = || token(name, credentials);
    let auth = match description.security.first() {
        Some(Scheme::Bearer) => json!({"bearer": token()?}),
        Some(Scheme::Header(header)) => json!({"header": header, "prefix": "", "secret": token()?}),
        Some(Scheme::Query(query)) => json!({"query": query, "secret": token()?}),
        Some(Scheme::Basic) => {
            let username =
                credentials::variable(&variable("USERNAME")).or_else(|| ask_for_user(name));
            let password =
                credentials.ask(name, "password", &["PASSWORD", "TOKEN"].map(variable))?;
            json!({"basic": {"username": username.as_deref().unwrap_or(NO_USER), "password": password}})
        }
        None => {
            let edit = "If the API needs a credential, set the source's `auth`";
            return Ok((format!("# auth: {{bearer: {{vault: {name}}}}}\n"), Some(edit)));
        }
    };
    let lacking = (auth["basic"]["username"] == NO_USER).then_some("Set the source's `username`");
    Ok((yaml::entry("auth", &auth), lacking))
}

/// The reference to a source's one credential.
fn token(name: &str, credentials: &mut Credentials) -> Result<Value, Failure> {
    credentials.ask(name, "credential", &[format!("{}_TOKEN", name.to_uppercase())])
}

fn ask_for_user(source: &str) -> Option<String> {
    let input = Some(io::stdin()).filter(IsTerminal::is_terminal)?;
    render::prompt(&format!("The user's name for {source}: "));
    Some(input.lines().next()?.ok()?.trim().to_owned()).filter(|name| !name.is_empty())
}

/// The first telling word of a title.
fn name_for(title: &str) -> String {
    const FILLER: &[&str] = &["a", "an", "api", "gate", "openapi", "rest", "swagger", "the"];
    let words = title.split(|it: char| !it.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
    let mut names = words.filter(|word| word.starts_with(char::is_alphabetic) && word.len() <= 24);
    names.find(|name| !FILLER.contains(&name.as_str())).unwrap_or_else(|| "api".to_owned())
}

/// How the configuration at `config` refers to the description.
fn location(spec: &str, config: &Path) -> Result<String, Failure> {
    if Url::parse(spec).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Ok(spec.to_owned());
    }
    let spec =
        path::absolute(spec).map_err(Failure::because("the description's path is unusable"))?;
    // Beside the configuration it is named relatively, so that the two can move together.
    let beside = config.parent().and_then(|folder| spec.strip_prefix(folder).ok());
    Ok(beside.unwrap_or(&spec).to_string_lossy().into_owned())
}

/// What was written. `absent` are the preset's entries that were not.
fn report(draft: &Draft<'_>, absent: &[String]) -> String {
    let mut text = format!(
        ", with {} and {}; `effectgate tools` lists them.\n",
        render::counted(draft.description.operations.len(), "tool"),
        render::counted(draft.description.skipped.len(), "skipped operation"),
    );
    if let Some(Preset { name, .. }) = draft.preset {
        text += &format!(
            "Recognised {name}'s API, and wrote the {name} preset into the file for you to review.\n"
        );
    }
    // An operation that was only renamed now lacks its protection, so this is never silent.
    if !absent.is_empty() {
        text += &format!("Left out, as this description lacks them: {}.\n", absent.join(", "));
    }
    if !draft.suppression.paths.is_empty() {
        let paths: Vec<_> = draft.suppression.paths.keys().map(String::as_str).collect();
        text += "These fields of replies look secret, so the file hides them from agents: ";
        text += &format!("{}\n", clip(&paths.join(", "), 500));
    }
    let writes = draft.write_like_gets().len();
    if writes > 0 {
        let count = render::counted(writes, "GET");
        text += &format!("The file marks {count} as writing, by the wording of the description.\n");
    }
    if draft.description.secrets.is_incomplete {
        text += &format!("Take care: {INCOMPLETE}.\n");
    }
    text
}
