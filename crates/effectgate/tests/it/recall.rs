//! How often search finds the right tools, on public sets that are kept outside the repository.

use std::fs;
use std::io::{self, Write};
use std::net::TcpListener;
use std::path::Path;

use effectgate::{Config, Gate};
use serde::Deserialize;
use serde_json::json;

#[tokio::test]
#[ignore = "needs ../shared"]
async fn search_finds_the_steps_of_tmdb_tasks() {
    assert_recall("restbench-tmdb", "openapi.json.gz", 0.55).await;
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn search_finds_the_tool_for_toole_requests() {
    assert_recall("toole-single", "openapi.json", 0.62).await;
}

#[derive(Deserialize)]
struct Labelled {
    query: String,
    /// Routes, as `GET /search/movie`.
    relevant: Vec<String>,
}

async fn assert_recall(set: &str, description: &str, least: f64) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/search").join(set);
    let Ok(folder) = folder.canonicalize() else { panic!("../shared/search/{set} is missing") };
    let recalls = recalls_at_5(&folder.join(description), &folder.join("queries.jsonl")).await;
    let mean = |first, step| {
        let chosen = recalls.iter().skip(first).step_by(step);
        chosen.clone().sum::<f64>() / chosen.count() as f64
    };
    let (whole, even, odd) = (mean(0, 1), mean(0, 2), mean(1, 2));
    report(&format!("recall@5 on {set}: {whole:.3} (even queries {even:.3}, odd {odd:.3})"));
    assert!(whole >= least, "{whole:.3} is below {least}");
}

/// For each query, the share of its relevant tools that are among the first five hits.
async fn recalls_at_5(description: &Path, queries: &Path) -> Vec<f64> {
    let unused = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", unused.local_addr().unwrap());
    let config = json!({
        "sources": {"api": {"openapi": description, "url": url}},
        "agents": {"local": {"rate": "off"}},
    });
    let config = Config::parse(&config.to_string()).unwrap();
    let gate = Gate::builder(config).temporary().open().await.unwrap();
    let agent = gate.agent("local").unwrap();

    let mut recalls = Vec::new();
    for line in fs::read_to_string(queries).unwrap().lines() {
        let Labelled { query, relevant } = serde_json::from_str(line).unwrap();
        let tools = agent.search(&query, 5).await.unwrap().into_iter().map(|hit| hit.tool);
        let routes = tools.map(|tool| format!("{} {}", tool.method.unwrap(), tool.path.unwrap()));
        let found = routes.filter(|route| relevant.contains(route)).count();
        recalls.push(found as f64 / relevant.len() as f64);
    }
    gate.close().await;
    recalls
}

/// Unlike `eprintln!`, this is shown for a test that passes.
fn report(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
