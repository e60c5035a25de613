use std::time::Duration;

use effectgate_core::tool::Level;

use super::*;

fn refusal(text: &str) -> String {
    Config::parse(text).unwrap_err().to_string()
}

#[test]
fn a_mistake_is_named_with_its_line_and_fix() {
    let source = "sources:\n  shop:\n    openapi: shop.yaml\n";
    for (more, expected) in [
        ("    timeot: 5s", "4: unknown key `timeot`; did you mean `timeout`?"),
        ("    timeout: 5", "4: `5` is not a duration; write `500ms`, `10s`, `5m`, `24h` or `7d`"),
        (
            "    url: shop.example",
            "4: this is not an HTTP URL; write it as `https://api.example.com/v1`",
        ),
        ("    tenants: default", "4: this must be a list; write it as `[a, b]`"),
        ("    openapi: other.yaml", "4: `openapi` is given twice; keep one"),
        ("  gate: {openapi: a}", "4: the source name `gate` is reserved; choose another"),
        ("agents:\n  a:\n    level: High", "6: unknown value `High`; did you mean `high`?"),
        (
            "agents:\n  a:\n    rate: 16",
            "6: `16` is not a rate; write `16/s`, `100/m` or `1000/h`, or `off`",
        ),
        ("policy:\n  - tools: [a]", "5: `decision` is missing; add it"),
        (
            "agents:\n  a:\n    tools:\n    level: low",
            "6: this must be a list; write it as `[a, b]`",
        ),
        ("version: one", "4: this must be a whole number; write it in digits, without quotes"),
        ("    allow_private: yes", "4: this must be `true` or `false`"),
        ("```", "4: there is a Markdown fence; remove it"),
        ("lease:\u{a0}5s\ndata: here", "4: there is a no-break space; type a plain one"),
        ("version: 2", "4: this release reads only `version: 1`; upgrade Effectgate"),
    ] {
        assert_eq!(refusal(&format!("{source}{more}\n")), format!("configuration:{expected}"));
    }
}

#[test]
fn a_secret_in_the_file_is_refused_and_not_repeated() {
    for more in [
        "auth: {bearer: 731904abc}",
        "auth: {bearer: 731904}",
        "url: https://me:731904@shop.example",
    ] {
        let refusal = refusal(&format!("sources:\n  shop:\n    openapi: a\n    {more}\n"));
        assert!(
            refusal.starts_with("configuration:4: a ") && !refusal.contains("731904"),
            "{refusal}"
        );
    }
}

#[test]
fn a_file_of_another_kind_says_so() {
    assert!(refusal("# nothing yet\n").contains("it is empty"));
    assert!(refusal("openapi: 3.0.0\npaths: {}").contains("effectgate init"));
}

#[test]
fn empty_sections_and_entries_take_the_defaults() {
    let config =
        Config::parse("sources:\nagents:\n  support:\n  fast: {rate: off}\npolicy:\n").unwrap();
    assert_eq!(config.listen().to_string(), "127.0.0.1:7710");
    assert_eq!(config.file.lease.0, Duration::from_secs(10));
    assert_eq!(config.file.agents[0].level, Level::Safe);
    assert!(config.file.agents[1].rate.is_some_and(|rate| rate.0.is_none()));
}
