//! Leading git's SSH remotes to the gate. SSH cannot leave the sandbox, and would have no key there.

use std::collections::BTreeSet;

use url::Url;

use super::git::quoted;

/// Git's settings that turn an SSH URL on the host of `server` into one under `server`. They cover the usual user and
/// port, and whichever `remotes` have.
pub(super) fn rewriting<'a>(server: &Url, remotes: impl Iterator<Item = &'a str>) -> String {
    let host = server.host_str().unwrap_or_default();
    let usual =
        [format!("git@{host}:"), format!("ssh://git@{host}/"), format!("ssh://git@{host}:22/")];
    let own = remotes.filter_map(ssh_start).filter(|(_, its)| its.eq_ignore_ascii_case(host));
    let starts: BTreeSet<_> =
        usual.iter().map(String::as_str).chain(own.map(|(start, _)| start)).collect();
    let lines: String =
        starts.into_iter().map(|start| format!("\tinsteadOf = {}\n", quoted(start))).collect();
    format!("[url {}]\n{lines}", quoted(&format!("{}/", server.as_str().trim_end_matches('/'))))
}

/// The part of an SSH remote's URL that comes before the repository, and the host that it names.
fn ssh_start(remote: &str) -> Option<(&str, &str)> {
    let (authority, path) = match remote.split_once("://") {
        Some(("ssh" | "git+ssh", rest)) => rest.split_once('/')?,
        Some(_) => return None,
        None => remote.split_once(':').filter(|(before, _)| !before.contains('/'))?,
    };
    let host = authority.rsplit('@').next()?.split(':').next()?;
    Some((remote.strip_suffix(path.trim_start_matches('/'))?, host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_an_ssh_remote_has_its_start() {
        for (remote, expected) in [
            ("git@example.com:team/app.git", Some(("git@example.com:", "example.com"))),
            ("example.com:/team/app", Some(("example.com:/", "example.com"))),
            (
                "ssh://gitea@example.com:2222/team/app.git",
                Some(("ssh://gitea@example.com:2222/", "example.com")),
            ),
            ("https://example.com/team/app.git", None),
            ("../other/a:b", None),
        ] {
            assert_eq!(ssh_start(remote), expected);
        }
    }
}
