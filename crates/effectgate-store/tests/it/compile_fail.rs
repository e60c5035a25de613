//! Programs that must not compile, each with the error that the compiler must give.
//!
//! Stable rustdoc accepts a `compile_fail` example that fails for any reason, a typo included, and
//! `trybuild` would build every dependency again. So this asks `rustc` itself, against the library
//! that was built for this very test.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

/// The compiler's complaints about a function with this body, which is given a `claim`.
fn errors(body: &str) -> String {
    let dependencies = env::current_exe().unwrap().parent().unwrap().to_owned();
    let is_store = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libeffectgate_store-") && name.ends_with(".rlib")
    };
    let builds =
        fs::read_dir(&dependencies).unwrap().map(|entry| entry.unwrap().path()).filter(is_store);
    let library = builds.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();
    let output = tempfile::tempdir().unwrap();

    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "--cap-lints=allow"])
        .arg(format!("--out-dir={}", output.path().display()))
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!("--extern=effectgate_store={}", library.display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let program = format!(
        "use effectgate_store::Claim; fn any<T>() -> T {{ loop {{}} }} fn f(claim: Claim) {{ {body} }}"
    );
    rustc.stdin.take().unwrap().write_all(program.as_bytes()).unwrap();
    String::from_utf8(rustc.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn a_claim_cannot_be_forged_or_reused() {
    assert_eq!(errors("claim.spend();"), "");
    for (body, error) in [
        ("claim.spend(); claim.spend();", "E0382"),
        ("Clone::clone(&claim);", "E0277"),
        ("<Claim as Default>::default();", "E0277"),
        ("Claim { id: any(), proposal: any(), deadline: any() };", "E0451"),
        ("let mut claim = claim; claim.proposal = any();", "E0616"),
    ] {
        let errors = errors(body);
        assert!(errors.starts_with(&format!("error[{error}]")), "{body}\n{errors}");
    }
}
