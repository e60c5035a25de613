//! What opens a gate, which settles whether opening may activate its configuration.

use effectgate_core::ledger::Replaces;

/// The program that opens a gate.
///
/// A command does one thing and exits. It sends only the approved calls that it has waited on and those
/// queued before them, and only if no other gate has done so within half a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    /// A program that embeds the gate.
    Library,
    /// `effectgate serve`.
    Serve,
    /// `effectgate mcp`.
    Mcp,
    /// `effectgate exec`, where no gate is running.
    Exec,
    /// A command whose result depends on the configuration, such as a call. It needs the active one.
    Act,
    /// A command that changes the record in the same way under any configuration, such as a rejection or a
    /// revocation. It sends nothing unless its configuration is the active one.
    Decide,
    /// A command that only looks. It sends, cancels and activates nothing.
    Look,
}

impl Opener {
    pub(crate) fn is_command(self) -> bool {
        matches!(self, Self::Act | Self::Decide | Self::Look)
    }

    /// Whether requests are refused while another configuration is active.
    pub(crate) fn needs_active(self) -> bool {
        !matches!(self, Self::Decide | Self::Look)
    }

    /// What opening may replace; none if it activates nothing, even in a new database.
    pub(crate) fn replaces(self, clustered: bool) -> Option<Replaces> {
        match self {
            Self::Library | Self::Serve | Self::Mcp if !clustered => Some(Replaces::Any),
            // An `exec` may take over long after it has read the file, and must not bring that back.
            Self::Library | Self::Serve | Self::Mcp | Self::Exec | Self::Act => {
                Some(Replaces::Only(None))
            }
            Self::Decide | Self::Look => None,
        }
    }

    /// Its name in the audit log.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Library => "library",
            Self::Serve => "serve",
            Self::Mcp => "mcp",
            Self::Exec => "exec",
            Self::Act | Self::Decide | Self::Look => "command",
        }
    }
}

/// Whoever has the gate's files is its `operator`, so the audit log also says which OS user that was.
pub(crate) fn by_this_user(occasion: &str) -> String {
    #[cfg(unix)]
    let user = format!("uid {}", rustix::process::getuid().as_raw());
    #[cfg(not(unix))]
    let user = std::env::var("USERNAME").unwrap_or_default();
    format!("{occasion}, as {user}")
}
