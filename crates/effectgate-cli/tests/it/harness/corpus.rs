//! Real descriptions.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The vendors' descriptions lie outside the repository, so only CI insists on them.
pub(crate) fn corpus(file: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus").join(file);
    if !path.exists() {
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "{} is missing", path.display());
        // The test runner would swallow `eprintln!`.
        let test = std::thread::current().name().unwrap().to_owned();
        let notice = format!("skipped {test}: there is no ../shared/corpus/{file}\n");
        io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    }
    Some(path)
}
