//! Starting a server on stdio where it cannot see the gate's files.

use async_trait::async_trait;
use effectgate_core::error::Error;
use effectgate_egress::{Wrap, Wrapper};
use effectgate_sandbox::{Cover, Covering};
use effectgate_store::make_private_folder;
use tokio::sync::OnceCell;

use crate::config::state_folder;

/// How one server on stdio is kept from the gate's files.
pub(super) struct Isolation {
    /// None for a server with `isolate: false`.
    cover: Option<Cover>,
    has_state_folder: OnceCell<()>,
}

impl Isolation {
    pub(super) fn new(cover: Option<Cover>) -> Self {
        Self { cover, has_state_folder: OnceCell::new() }
    }

    /// Says which protection is in force.
    pub(super) async fn describe(&self) -> String {
        let why = match &self.cover {
            None => "it has `isolate: false`".to_owned(),
            Some(cover) => match cover.covering().await {
                Ok(Covering::Works { program, .. }) => {
                    return format!(
                        "the gate's files are hidden from it, by {}",
                        program.display()
                    );
                }
                Ok(Covering::Unavailable(why)) => why,
                Err(why) => return format!("it cannot start for now, because {}", why.message),
            },
        };
        format!("only its arguments are checked, because {why}")
    }
}

#[async_trait]
impl Wrap for Isolation {
    async fn wrapper(&self) -> Result<Option<Wrapper>, Error> {
        let Some(cover) = &self.cover else { return Ok(None) };
        self.has_state_folder.get_or_init(make_state_folder).await;
        Ok(match cover.covering().await? {
            Covering::Works { program, arguments, version } => {
                Some(Wrapper { program, arguments, version })
            }
            Covering::Unavailable(_) => None,
        })
    }
}

/// Only what exists can be hidden, and a server that made this folder could put an accepted copy in it. If the
/// gate cannot make the folder, neither can the server.
async fn make_state_folder() {
    let make = || make_private_folder(&state_folder().ok()?).ok();
    let _ = tokio::task::spawn_blocking(make).await;
}
