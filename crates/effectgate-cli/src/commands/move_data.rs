//! `move-data`.

use std::path::{self, PathBuf};

use effectgate::Config;
use effectgate::internal::{DataMove, data_setting};
use serde_json::json;

use super::config_file::{ConfigFile, edit};
use super::maintenance;
use crate::cli::Global;
use crate::exit::{Failure, Outcome};

pub(super) async fn run(global: &Global, folder: Option<PathBuf>) -> Outcome {
    maintenance::refuse_url(global)?;
    let config = Config::load(&global.config)?;
    let to = match folder {
        Some(folder) => path::absolute(folder).map_err(Failure::because("that names no folder"))?,
        None => DataMove::default_place(&config)?,
    };
    let setting = data_setting(&to)?;

    // The file may have an edit that cannot be accepted until the data has moved. So the file and its accepted
    // copy each get the one new line, and the edit stays pending.
    let edited = |text: &str| {
        edit::set_data(text, &setting).ok_or_else(|| {
            Failure::usage(format!(
                "nothing was moved, since `data` cannot be set in {}; make the file plain YAML with no alias for `data`, and try again",
                global.config.display()
            ))
        })
    };
    let mut file = ConfigFile::open(&global.config)?;
    let (text, accepted) = (edited(&file.text)?, config.accepted_text().map(edited).transpose()?);

    let moved = DataMove::start(&config, &to).await?;
    if let Some(accepted) = accepted {
        moved.accept(&config, accepted)?;
    }
    file.save(text)?;
    moved.finish().await?;
    let words = format!(
        "The data is in {}, and {} says so. Any other configuration that shared the data needs the same `data`.",
        to.display(),
        global.config.display()
    );
    maintenance::report(global, &json!({"data": to.to_string_lossy()}), &words)
}
