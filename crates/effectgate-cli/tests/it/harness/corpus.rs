//! Real descriptions.

use std::path::{Path, PathBuf};

/// The vendors' descriptions lie outside the repository, so a test that reads one is marked
/// `#[ignore = "needs ../shared"]`.
pub(crate) fn corpus(file: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus").join(file);
    assert!(path.exists(), "{} is missing", path.display());
    path
}
