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
    has_folders: OnceCell<()>,
}

impl Isolation {
    pub(super) fn new(cover: Option<Cover>) -> Self {
        Self { cover, has_folders: OnceCell::new() }
    }

    /// Says which protection is in force.
    pub(super) async fn describe(&self) -> String {
        let why = match &self.cover {
            None => "it has `isolate: false`".to_owned(),
            Some(cover) => match cover.covering().await {
                Ok(Covering::Works { program, .. }) => {
                    let home = cover
                        .home
                        .as_ref()
                        .map(|it| format!(", and its home folder is {}", it.folder.display()));
                    let (program, home) = (program.display(), home.unwrap_or_default());
                    return format!("the gate's files are hidden from it, by {program}{home}");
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
        self.has_folders.get_or_init(|| make_folders(cover)).await;
        Ok(match cover.covering().await? {
            Covering::Works { program, arguments, version } => {
                Some(Wrapper { program, arguments, version })
            }
            Covering::Unavailable(_) => None,
        })
    }
}

/// Makes the server's home, and the state folder. Only what exists can be hidden, and a server that made the state
/// folder could put an accepted copy in it. If the gate cannot make a folder, neither can the server.
async fn make_folders(cover: &Cover) {
    let home = cover.home.as_ref().map(|it| it.folder.clone());
    let folders = state_folder().into_iter().chain(home);
    let make = || folders.for_each(|folder| drop(make_private_folder(&folder)));
    let _ = tokio::task::spawn_blocking(make).await;
}
