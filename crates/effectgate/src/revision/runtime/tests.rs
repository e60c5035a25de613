use std::sync::Arc;

use effectgate_egress::SecretSource;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::config::Config;
use crate::revision::Revision;

const PIN: &str = "key_sha256: 47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=";
const CLIENT: &str = "certificate: {env: CHAIN}, key: {env: KEY}";

/// `more` begins on line 2.
fn compile(more: &str) -> Result<Revision, String> {
    let config = Config::parse(&format!("sources: {{}}\n{more}\n")).map_err(|it| it.to_string())?;
    let gate = config.listen();
    Revision::compile(config, &[], gate).map_err(|why| why.to_string())
}

/// The runtime is on line 4.
fn hosted(runtime: &str) -> String {
    format!("agents:\n  filer:\n    runtime: {{{runtime}}}")
}

fn runtime(more: &str) -> Arc<Runtime> {
    compile(more).unwrap().agents["filer"].runtime.clone().unwrap()
}

#[track_caller]
fn assert_refused(more: &str, line: u32, cause: &str) {
    let refusal = compile(more).err().unwrap_or_else(|| panic!("it was accepted: {more}"));
    let is_at_line = refusal.starts_with(&format!("configuration:{line}: "));
    assert!(is_at_line && refusal.contains(cause), "{more}\n{refusal}");
}

#[test]
fn a_runtime_has_its_defaults() {
    let it = runtime(&hosted("endpoint: 'http://LOCALHOST:8088//', checkpoint: {schema: a/v1}"));
    assert_eq!((&*it.version, it.max_calls, it.max_writes), ("filer@0", 10_000, None));
    let times = [it.deadline, it.patience, it.checkpoint.as_ref().unwrap().interval];
    assert_eq!(times.map(|time| time.as_secs()), [86_400, 60, 30]);
    assert_eq!(compile("runtimes:").unwrap().config.file.runtimes.max_runs, 2048);
}

#[test]
fn a_mistake_in_a_runtime_is_named_with_its_line() {
    let (near, far) = ("endpoint: 'https://[::1]:8443'", "endpoint: 'https://agent.example'");
    for (runtime, cause) in [
        ("", "`filer@0` has nowhere to run"),
        ("endpoint: 'http://agent.example'", "plain `http` goes only to"),
        ("endpoint: 'http://localhost.example'", "plain `http` goes only to"),
        ("endpoint: 'http://10.0.0.1', allow_private: true", "plain `http` goes only to"),
        ("endpoint: 'http://localhost/v1'", "remove the path"),
        ("endpoint: 'http://localhost?a'", "must end with its path"),
        (&format!("endpoint: 'http://localhost', tls: {{{PIN}}}"), "`tls` does nothing"),
        (far, "needs a client certificate"),
        (&format!("{far}, tls: {{{PIN}}}"), "needs a client certificate"),
        (&format!("{far}, tls: {{{CLIENT}, server_name: a.example}}"), "needs a pin"),
        (&format!("{near}, tls: {{}}"), "`tls` is empty"),
        (&format!("{near}, tls: {{key: {{env: KEY}}}}"), "both `certificate` and `key`"),
        (&format!("{near}, tls: {{key: {{vault: a}}, certificate: {{env: A}}}}"), "vault"),
        (&format!("{near}, tls: {{key_sha256: abcd}}"), "is not a SHA-256"),
        (&format!("{near}, tls: {{server_name: 'a:1'}}"), "`server_name` is not"),
        (&format!("{near}, tls: {{ca: missing.pem}}"), "missing.pem: "),
        (&format!("{near}, tls: {{ca: Cargo.toml}}"), "it has no certificate"),
        (&format!("{near}, version: filer"), "is not an agent's version"),
        (&format!("{near}, version: filer@*"), "is not an agent's version"),
        (&format!("{near}, checkpoint: {{schema: ' '}}"), "`schemaVersion`"),
        (&format!("{near}, port: 9000"), "go with `command`"),
        (&format!("{near}, command: [agent]"), "keep one kind"),
        (&format!("tls: {{{PIN}}}"), "go with `endpoint`"),
        ("command: []", "write a command as"),
        ("command: [agent], port: 7710", "cannot serve on port 7710"),
        ("command: [agent], sandbox: {user: 0}", "may not run as root"),
        ("command: [agent], sandbox: {shared: .}", "a sandbox would see"),
    ] {
        assert_refused(&hosted(runtime), 4, cause);
    }
    assert_refused(&(hosted(near) + "\n    token: {env: TOKEN}"), 5, "remove `token`");
}

#[test]
fn a_mistake_in_a_binding_is_found_though_no_agent_uses_it() {
    let at = "endpoint: 'http://localhost:1'";
    let first = format!("runtimes:\n  bindings:\n  - {{version: a@*, {at}}}\n");
    for (more, cause) in [
        (format!("  - {{version: a@*, {at}}}"), "has two bindings"),
        (format!("  - {{version: '*@*', {at}}}"), "is not an agent's version"),
        (format!("  - {{version: a@1.*, {at}}}"), "is not an agent's version"),
        (format!("  - {{{at}}}"), "`version` is missing"),
        ("  - {version: b@1, endpoint: 'http://b.example'}".into(), "plain `http`"),
        (format!("  override: {{{at}}}"), "`dedicated: true`"),
        (format!("  override: {{version: a@1, {at}}}"), "remove `version`"),
        ("  max_runs: 0".into(), "from 1"),
    ] {
        assert_refused(&format!("{first}{more}"), 5, cause);
    }
}

#[tokio::test]
async fn the_endpoint_is_the_override_the_exact_binding_the_wildcard_or_the_agents_own() {
    // Each host refuses with a status of its own.
    let (mut endpoints, mut servers) = (Vec::new(), Vec::new());
    for status in 500..504 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        endpoints.push(format!("endpoint: 'http://{}'", listener.local_addr().unwrap()));
        servers.push(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                assert_ne!(stream.read(&mut [0; 1024]).await.unwrap(), 0);
                stream.write_all(format!("HTTP/1.0 {status} X\r\n\r\n").as_bytes()).await.unwrap();
            }
        })));
    }
    let [own, any, exact, overriding] = &endpoints[..] else { unreachable!() };
    let bindings =
        format!("bindings: [{{version: filer@*, {any}}}, {{version: filer@1, {exact}}}]");
    for (version, runtimes, status) in [
        ("other@1", bindings.clone(), "500"),
        ("filer@2", bindings.clone(), "501"),
        ("filer@1", bindings.clone(), "502"),
        ("filer@1", format!("{bindings}, override: {{{overriding}}}, dedicated: true"), "503"),
        ("filer@1", format!("override: {{{overriding}}}"), "503"),
    ] {
        let agent = hosted(&format!("version: {version}, {own}"));
        let runtime = runtime(&format!("{agent}\nruntimes: {{{runtimes}}}"));
        let Place::Endpoint(host) = &runtime.place else { panic!("it is a command") };
        let said = host.health().await.unwrap_err().to_string();
        assert!(said.contains(&format!("answered {status}")), "{version}, {runtimes}: {said}");
    }
}

#[test]
fn a_client_key_is_one_of_the_gates_secrets_and_bindings_are_no_part_of_the_revision() {
    let agent = hosted("endpoint: 'http://localhost:1'");
    let binding =
        format!("version: filer@*, endpoint: 'https://a.example', tls: {{{PIN}, {CLIENT}}}");
    let bound = compile(&format!("{agent}\nruntimes: {{bindings: [{{{binding}}}]}}")).unwrap();
    assert_eq!(bound.config.secrets(), [SecretSource::Env("KEY".into())]);
    assert_eq!(bound.digest, compile(&agent).unwrap().digest);
    assert_ne!(bound.digest, compile(&hosted("endpoint: 'http://localhost:2'")).unwrap().digest);
}
