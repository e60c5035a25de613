//! Loading a `sandbox` source.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::digest::Hasher;
use effectgate_core::expression::Expression;
use effectgate_core::lookup::Template;
use effectgate_core::reply::ARGUMENT_VARIABLES;
use effectgate_core::tool::Effect;
use effectgate_sandbox::{Limits, Quota, Spec, System};
use serde_json::Value;

use super::SandboxSource;
use super::operation::Operation;
use super::tool::SandboxTool;
use crate::config::{Config, SandboxEntry, SetupError, Spanned, real};
use crate::source::tool::offer::Offer;
use crate::source::tool::overrides::Overrides;
use crate::source::tool::recovery::RecoveryMethod;
use crate::source::tool::{CatalogTool, Confirm};
use crate::source::{Loaded, Loader};

/// `nobody`, on most systems.
const DEFAULT_USER: u32 = 65534;

/// The least with which bubblewrap and two shells can start.
const MIN_PROCESSES: u64 = 4;

const CRASHED: &str = "The gate was interrupted during this call, which was not run again. Its output is lost, and so may be the sandbox, with all that was not published.";

/// Nothing is started for the source, so it loads on a machine where it cannot work.
pub(crate) fn load(
    Loader { config, name, entry, .. }: Loader<'_>,
    sandbox: &Spanned<SandboxEntry>,
) -> Result<Loaded, SetupError> {
    let tenants = entry.tenants.as_deref().unwrap_or_default();
    let has_tenants = tenants.len() > 1 || tenants.iter().any(|it| it.contains(['*', '?']));
    let written = &config.plain["sources"][name]["sandbox"];
    let source = configure(config, name, &sandbox.value, written, has_tenants);
    let source = Arc::new(source.map_err(|why| config.error(sandbox, why))?);
    let tools = Operation::ALL.map(|operation| SandboxTool::new(&source, operation));
    let overrides =
        Overrides::compile(config, entry, &tools.each_ref().map(|it| it as &dyn Offer), &[])?;
    let paths = Expression::compile("args.paths", ARGUMENT_VARIABLES).map_err(SetupError::new)?;
    let diff = Confirm {
        tool: Operation::DiffFiles.tool(name),
        arguments: Template(vec![("paths".into(), paths)]),
    };

    // Nothing starts once its claim has lapsed, so there is nothing to wait for.
    let recovery = RecoveryMethod::Adapter { wait: Duration::ZERO, note: Some(CRASHED) };
    let tenants = entry.tenants();
    let entries = tools.map(|tool| {
        let mut settings = overrides.of(&tool);
        if tool.operation == Operation::PublishFiles {
            // It is what makes an approval cover the contents, so nothing may replace it.
            settings.confirm = Some(diff.clone());
        }
        settings.into_catalog_tool(name, &tenants, tool, Some(recovery.clone()), |it| Box::new(it))
    });
    let filters_diff = |it: &CatalogTool| {
        it.policy.name == diff.tool
            && !(it.replies().describe().is_null() && it.policy.effect == Effect::Read)
    };
    if entries.iter().any(filters_diff) {
        let message = "approvers must see `diff_files` whole; keep it a read, and give it no `response` or conditions";
        return Err(config.error(sandbox, message));
    }
    Ok(Loaded { source, tools: entries.map(Arc::new).into(), skipped: Vec::new() })
}

/// Checks a sandbox's settings, which are `entry` and, untyped, `written`.
pub(crate) fn configure(
    config: &Config,
    name: &str,
    entry: &SandboxEntry,
    written: &Value,
    has_tenants: bool,
) -> Result<SandboxSource, String> {
    let folder = |path: &PathBuf| config.folder.join(path);
    let system = match (&entry.system, &entry.root) {
        (Some(_), Some(_)) => return Err("give `system` or `root`, and not both".into()),
        (Some(folders), None) if folders.iter().any(|it| !it.is_absolute()) => {
            return Err("each of `system` is an absolute path".into());
        }
        (Some(folders), None) => System::Folders(folders.clone()),
        (None, Some(root)) => System::Root(folder(root)),
        (None, None) => System::default(),
    };
    if entry.max_processes < MIN_PROCESSES {
        return Err(format!("no command can start with `max_processes` below {MIN_PROCESSES}"));
    }
    if entry.max_sandboxes.min(entry.max_agent_sandboxes) == 0 {
        return Err("`max_sandboxes` and `max_agent_sandboxes` are 1 or more".into());
    }
    if entry.user == Some(0) {
        return Err("commands may not run as root; give another `user`, or none".into());
    }
    let spec = Spec {
        system,
        shared: entry.shared.as_ref().map(folder),
        env: entry.env.clone(),
        user: entry.user.unwrap_or(DEFAULT_USER),
        cgroup: entry.cgroup.as_ref().map(folder),
        limits: Limits {
            disk: entry.disk.0,
            memory: entry.memory.0,
            processes: entry.max_processes,
        },
    };

    let shares_workspace = |written: &String| written.split('/').all(|name| name != "{tenant}");
    if has_tenants && entry.workspace.as_ref().is_some_and(shares_workspace) {
        return Err("several tenants would share this `workspace`; put `{tenant}` in it, as a folder of its own".into());
    }
    let (base, layout) = entry.workspaces(config, name);
    let own = config.own_files();
    for seen in spec.visible().chain(entry.workspace.as_ref().map(|_| &base)) {
        let is_private = |path: &&PathBuf| real(path).starts_with(real(seen));
        let workspaces = (!layout.is_empty() && *seen != base).then_some(&base);
        if let Some(private) = own.iter().chain(workspaces).find(is_private) {
            return Err(format!(
                "a sandbox would see {} by way of {}; move the one, or name another folder",
                private.display(),
                seen.display()
            ));
        }
    }
    Ok(SandboxSource {
        name: name.to_owned(),
        binding: Hasher::new("sandbox").json(written).finish(),
        spec,
        workspaces: (base, layout),
        quota: Quota {
            bytes: entry.max_workspace_bytes.0,
            files: entry.max_workspace_files.into(),
        },
        max_timeout: entry.max_timeout.0,
        idle: entry.idle.0,
        max_sandboxes: entry.max_sandboxes,
        max_of_tenant: entry.max_sandboxes.div_ceil(if has_tenants { 2 } else { 1 }),
        max_of_agent: entry.max_agent_sandboxes,
        probed: Default::default(),
        vetting: config.vetting(),
    })
}
