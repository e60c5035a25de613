//! `activate`: showing what the file changes, accepting that, and making it the active configuration.

use std::io::{self, IsTerminal};

use effectgate::internal::text::visible;
use effectgate::internal::{
    Activation, Cancellation, Changes, Compiled, Downloads, Draft, Opener, opened_by, read_draft,
};
use effectgate::{Config, Gate};
use serde_json::json;

use super::{changes, maintenance};
use crate::cli::Global;
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, counted};

/// Whether a person is asked, and where a change is shown.
#[derive(Clone, Copy)]
pub(super) struct Asking {
    asks: bool,
    /// Standard output is taken by something else.
    is_aside: bool,
    /// The person has accepted the file already, and is asked only about calls that it cancels.
    is_accepted: bool,
    /// Nothing that is shown is cut short.
    is_full: bool,
}

impl Asking {
    /// For a command that has another job, on a terminal.
    pub(super) fn in_passing() -> Self {
        Self { asks: true, is_aside: true, is_accepted: false, is_full: false }
    }

    /// Shows a change, and says whether to go on with it.
    async fn agrees(self, shown: &str) -> bool {
        // It goes where the question does, so that no redirection can hide it.
        let show = if self.asks || self.is_aside { render::tell } else { render::print };
        show(shown);
        !self.asks || render::confirm("Activate it?").await
    }

    /// Shows what a draft wants to fetch, and says whether it may.
    async fn agrees_to_fetch(self, downloads: &Downloads) -> bool {
        if self.asks {
            render::tell(&changes::downloads(downloads, self.is_full));
        }
        !self.asks || render::confirm("Fetch?").await
    }
}

pub(super) async fn run(global: &Global, yes: bool, is_full: bool) -> Outcome {
    maintenance::refuse_url(global)?;
    // A script goes on even if calls are cancelled, or any agent could block a stricter policy by
    // leaving a call held.
    let asks = !yes && io::stdin().is_terminal();
    let asking = Asking { asks, is_aside: global.json, is_accepted: false, is_full };
    let (changes, done) = match read_draft(&global.config).await? {
        Some(config) => match compile(&config, asking).await? {
            Some(draft) => (Some(draft.changes.clone()), accept(global, draft, asking).await?),
            None => (None, None),
        },
        None => (None, activate_as_loaded(global, asking).await?),
    };
    match done {
        Some(activation) => report(global, &activation, changes.filter(|it| !it.is_empty())),
        None => Ok(Exit::Waiting),
    }
}

/// Compiles a guarded file's draft. It gives none if the person will not have the draft's new URLs fetched.
pub(super) async fn compile(config: &Config, asking: Asking) -> Result<Option<Draft>, Failure> {
    loop {
        match Draft::compile(config).await? {
            Compiled::Ready(draft) => return Ok(Some(*draft)),
            Compiled::Waiting(downloads) if asking.agrees_to_fetch(&downloads).await => {
                downloads.allow()
            }
            Compiled::Waiting(_) => {
                render::tell("Not activated. Nothing has changed.");
                return Ok(None);
            }
        }
    }
}

/// Shows a guarded file's draft, accepts it and activates it. It gives none if the person says no.
pub(super) async fn accept(
    global: &Global,
    draft: Draft,
    asking: Asking,
) -> Result<Option<Activation>, Failure> {
    let changes = Some(&draft.changes).filter(|it| !it.is_empty());
    if let Some(gate) = &draft.gate {
        let done = activate(gate, asking, Some(&draft), changes).await;
        close(draft).await;
        return done;
    }
    // Only the draft says how to reach its database, so what that holds is known only after a yes.
    if !asking
        .agrees(&changes.map(|it| changes::words(it, asking.is_full)).unwrap_or_default())
        .await
    {
        render::tell("Not activated. Nothing has changed.");
        return Ok(None);
    }
    draft.accept().await?;
    activate_as_loaded(global, Asking { is_accepted: true, ..asking }).await
}

pub(super) async fn close(draft: Draft) {
    if let Some(gate) = &draft.gate {
        gate.close().await;
    }
}

async fn activate_as_loaded(
    global: &Global,
    asking: Asking,
) -> Result<Option<Activation>, Failure> {
    // Until the answer is yes, this only looks.
    let gate = opened_by(Gate::builder(Config::load(&global.config)?), Opener::Look).open().await?;
    let done = activate(&gate, asking, None, None).await;
    gate.close().await;
    done
}

/// Shows `changes` and what activating `gate`'s configuration does. Unless the person says no, it accepts `draft`
/// and activates the configuration.
pub(super) async fn activate(
    gate: &Gate,
    asking: Asking,
    mut draft: Option<&Draft>,
    changes: Option<&Changes>,
) -> Result<Option<Activation>, Failure> {
    let mut activation = Activation::preview(gate).await?;
    let mut is_accepted = asking.is_accepted;
    loop {
        let files = changes.filter(|_| !is_accepted).map(|it| changes::words(it, asking.is_full));
        let cancels = !activation.cancellations.is_empty();
        let has_effect = files.is_some() || activation.comparison.is_some() || cancels;
        let asks = asking.asks && has_effect && (cancels || !asking.is_accepted);
        let shown = files.unwrap_or_default() + &words(&activation);
        if has_effect && !(Asking { asks, ..asking }).agrees(&shown).await {
            render::tell(match is_accepted {
                true => {
                    "Not activated. The file is accepted, so on SQLite the next start of a gate activates it."
                }
                false => "Not activated. Nothing has changed.",
            });
            return Ok(None);
        }
        if asks && let Some(latest) = activation.outdated_by().await? {
            activation = latest;
        } else {
            // First, since running gates take up the accepted copy once the database names it.
            if let Some(draft) = draft.take() {
                draft.accept().await?;
                is_accepted = true;
            }
            if activation.commit().await? {
                return Ok(Some(activation));
            }
            activation = activation.again().await?;
        }
        render::tell("\nThe active configuration or the held calls have just changed.\n");
    }
}

fn words(Activation { comparison, cancellations, .. }: &Activation) -> String {
    let mut text = String::new();
    if let Some(comparison) = comparison {
        // A name stays on its own line, and so cannot forge another.
        let lines: Vec<_> = comparison.lines().iter().map(|it| visible(it).into_owned()).collect();
        text += &format!("What changes:\n{}\n", render::indented(&lines.join("\n")));
    }
    if cancellations.is_empty() {
        return text + "No held call is cancelled.";
    }
    let row = |Cancellation { id, tenant, agent, tool, plan, reason }: &Cancellation| {
        let step = plan.map(|plan| format!("; it is a step of {plan}")).unwrap_or_default();
        [id.to_string(), tenant.clone(), agent.clone(), tool.clone(), format!("{reason}{step}")]
    };
    let table =
        render::headed(["CALL", "TENANT", "AGENT", "TOOL", "WHY"], cancellations.iter().map(row));
    let count = counted(cancellations.len(), "held call");
    format!("{text}It cancels {count}, for good:\n{}", render::indented(&table))
}

fn report(global: &Global, activation: &Activation, accepted: Option<Changes>) -> Outcome {
    let Activation { comparison, cancellations, .. } = activation;
    let mut value = json!({
        "active": true,
        "changed": comparison.is_some() || accepted.is_some(),
        "changes": comparison.as_ref().map_or(&[][..], |it| &it.edits),
        "cancelled": cancellations,
    });
    let words = match (comparison, &accepted) {
        (Some(_), Some(_)) => "The change is accepted and active. Running gates take it up.",
        (None, Some(_)) => {
            "The change is accepted. A running gate uses changed programs from their next start, and other settings after SIGHUP or a restart."
        }
        (Some(_), None) => {
            "This configuration is active. Each running gate refuses calls until its own file matches, and then takes it up."
        }
        (None, None) => "This configuration was the active one already.",
    };
    if let Some(accepted) = accepted {
        value["accepted"] = json!(accepted);
    }
    maintenance::report(global, &value, words)
}
