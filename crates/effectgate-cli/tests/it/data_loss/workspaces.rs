//! Workspaces that lie in `data` are backed up and restored.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{KEY_FILE, assert_says, back_up, backup_path};
use crate::harness::{Site, eventually, on_both_databases};

on_both_databases!(workspaces_in_data_are_restored_on_a_new_machine);

const WORKSPACE: &str = ".effectgate/workspaces/box/default/trusted";

fn with_sandboxes(mut site: Site) -> Site {
    site.edit(json!({"sources": {
        "box": {"sandbox": {}},
        "named": {"sandbox": {"workspace": "./.effectgate/named/{agent}"}},
        "outside": {"sandbox": {"workspace": "project"}},
    }}));
    site
}

/// A site on SQLite that has a database, and the file `notes` in its default workspace.
fn with_notes(text: &str) -> Site {
    let site = with_sandboxes(Site::new());
    site.cli("activate").exits(0);
    site.write(&format!("{WORKSPACE}/notes"), text);
    site
}

/// A new site with the master key of `old`.
fn new_machine(kind: &str, old: &Site) -> (Site, impl Sized + use<>) {
    let (site, database) = Site::on(kind);
    if old.path(KEY_FILE).exists() {
        site.write(KEY_FILE, &old.read(KEY_FILE));
    }
    (with_sandboxes(site), database)
}

/// What the agent `trusted` finds at `path`. Reading a workspace needs no isolation.
fn read(site: &Site, source: &str, path: &str) -> Value {
    let line = format!("--json --agent trusted call {source}_read_file path={path}");
    site.cli(&line).exits(0).json()["result"]["body"]["text"].take()
}

fn workspaces_in_data_are_restored_on_a_new_machine(kind: &str) {
    let (old, _database) = Site::on(kind);
    let old = with_sandboxes(old);
    old.cli("activate").exits(0);
    // An agent may publish a path of 128 names.
    let deepest = format!("{}file", "d/".repeat(127));
    let odd_name = OsStr::from_bytes(b"not \xff UTF-8\n");
    let workspace = old.path(WORKSPACE);
    old.write(&format!("{WORKSPACE}/report.txt"), "published-words");
    old.write(&format!("{WORKSPACE}/{deepest}"), "deep");
    fs::write(workspace.join(odd_name), "").unwrap();
    fs::set_permissions(workspace.join(odd_name), Permissions::from_mode(0o755)).unwrap();
    old.write(".effectgate/named/trusted/a", "of a named workspace");
    old.write(".effectgate/workspaces/gone/default/trusted/a", "of a removed source");
    old.write("project/a", "the operator's own");
    symlink(old.path("project"), workspace.join("link")).unwrap();

    let file = back_up(&old);
    let bytes = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
    assert!(!bytes.contains("published-words") && !bytes.contains("report.txt"));

    let (new, _database) = new_machine(kind, &old);
    assert_eq!(new.cli(&format!("restore {}", file.display())).exits(0).stderr, "");
    // The new site's shop has another port, so its configuration is another revision.
    new.cli("activate").exits(0);
    assert_eq!(read(&new, "box", "report.txt"), "published-words");
    assert_eq!(read(&new, "box", &deepest), "deep");
    assert_eq!(read(&new, "named", "a"), "of a named workspace");
    assert_eq!(new.read(".effectgate/workspaces/gone/default/trusted/a"), "of a removed source");
    let workspace = new.path(WORKSPACE);
    assert_eq!(fs::metadata(workspace.join(odd_name)).unwrap().permissions().mode() & 0o777, 0o755);
    assert_eq!(fs::read_link(workspace.join("link")).unwrap(), old.path("project"));
    assert!(!new.path("project").exists());
}

#[test]
fn a_restore_deletes_no_file_that_was_published_after_the_backup() {
    let site = with_notes("earlier");
    let restore = format!("restore {}", back_up(&site).display());
    site.write(&format!("{WORKSPACE}/notes"), "later");

    assert_says(&site.cli(&restore).exits(0), "stays as it is");
    assert_eq!(read(&site, "box", "notes"), "later");

    assert_says(&site.cli(&format!("{restore} --replace")).exits(0), "box.replaced-1");
    assert_eq!(read(&site, "box", "notes"), "earlier");
    assert_eq!(site.read(".effectgate/workspaces/box.replaced-1/default/trusted/notes"), "later");
    assert_eq!(fs::read_dir(site.path(".effectgate/workspaces")).unwrap().count(), 2);
}

#[test]
fn a_restore_writes_through_no_link_and_is_refused_if_it_would_leave_files_out() {
    let old = with_notes("from the backup");
    let restore = format!("restore {} --replace", back_up(&old).display());
    for link in [WORKSPACE, ".effectgate/workspaces/box", ".effectgate/workspaces"] {
        let (new, _) = new_machine("sqlite", &old);
        new.write("elsewhere/notes", "not the gate's");
        fs::create_dir_all(new.path(link).parent().unwrap()).unwrap();
        symlink(new.path("elsewhere"), new.path(link)).unwrap();
        // A link inside a source's folder is set aside with that folder.
        let status = if link == WORKSPACE { 0 } else { 2 };
        assert_says(&new.cli(&restore).exits(status), "workspaces/box");
        assert_eq!(fs::read_dir(new.path("elsewhere")).unwrap().count(), 1, "{link}");
        assert_eq!(new.read("elsewhere/notes"), "not the gate's");
    }
}

#[test]
fn a_restore_that_the_database_refuses_leaves_the_workspaces_as_they_were() {
    let site = with_notes("earlier");
    let restore = format!("restore {} --replace", back_up(&site).display());
    site.write(&format!("{WORKSPACE}/notes"), "later");
    let trigger = "CREATE TRIGGER no BEFORE DELETE ON settings BEGIN SELECT RAISE(FAIL, 'no'); END";
    site.database().execute_batch(trigger).unwrap();

    assert_says(&site.cli(&restore).exits(2), "effectgate.db");
    assert_eq!(site.read(&format!("{WORKSPACE}/notes")), "later");
    assert_eq!(fs::read_dir(site.path(".effectgate/workspaces")).unwrap().count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_a_workspaces_files() {
    const BYTES: u64 = 16 << 20;
    let old = with_notes("small");
    let large = File::create(old.path(WORKSPACE).join("large")).unwrap();
    large.write_all_at(b"end", BYTES - 3).unwrap();
    let ((new, _), file) = (new_machine("sqlite", &old), backup_path(&old));
    for (site, command) in [(&old, "backup"), (&new, "restore")] {
        let peak = peak_memory(&mut site.command(&format!("{command} {}", file.display())));
        eprintln!("{command} took {peak} bytes");
        assert!((1..BYTES).contains(&peak));
    }
    let restored = fs::read(new.path(WORKSPACE).join("large")).unwrap();
    assert!(restored.len() as u64 == BYTES && restored.ends_with(b"end"));
}

/// Runs a command, and gives the most memory of its own that it was seen to have.
#[cfg(target_os = "linux")]
fn peak_memory(command: &mut Command) -> u64 {
    // Each thread takes some, and their number would depend on the machine.
    command.env("TOKIO_WORKER_THREADS", "2");
    let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn().unwrap(), 0);
    let status = eventually("its end", || {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let kibibytes = status.lines().find_map(|line| {
            line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<u64>().ok()
        });
        peak = peak.max(kibibytes.unwrap_or_default() << 10);
        child.try_wait().unwrap()
    });
    assert!(status.success());
    peak
}
