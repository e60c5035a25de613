//! The arguments of `exec` and `env`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};

use super::duration;

#[derive(Args)]
pub(crate) struct ExecArgs {
    /// Use the preset of this client: `claude`, `codex` or `gemini` [default: by the command's name]
    #[arg(long, value_name = "NAME")]
    pub(crate) client: Option<String>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct EnvArgs {
    /// The URL at which the agent reaches `serve` [default: the gate's `public_url`]
    #[arg(long, value_name = "URL")]
    pub(crate) proxy: Option<url::Url>,
    /// The folder to write the certificates to, which the agent must have at the same path [default: in the state folder]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub(crate) certificates: Option<PathBuf>,
    /// How long the agent's new token works
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = duration)]
    pub(crate) ttl: Duration,
}
