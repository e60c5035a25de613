//! Real descriptions, which are kept beside the repository in `../shared/corpus`.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, thread};

use effectgate::{CallRequest, Config, Gate, Session};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// The most that `describe` may say about one tool, in bytes.
const MAX_DETAIL: usize = 8000;

/// The tools that one task tries, so that the cores share a large description.
const BATCH: usize = 100;

/// The gate gives each import and each `describe` a thread, so unchecked there would be hundreds.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(thread::available_parallelism().unwrap().get()));

/// A line of `MANIFEST.tsv`.
struct Listed {
    file: String,
    operations: usize,
}

#[derive(Default)]
struct Tally {
    tools: usize,
    examples: usize,
    /// The bytes of the largest detail, and its tool.
    largest: (usize, String),
    faults: Vec<String>,
}

impl Tally {
    async fn sum(tasks: JoinSet<Self>) -> Self {
        tasks.join_all().await.into_iter().fold(Self::default(), |sum, other| Self {
            tools: sum.tools + other.tools,
            examples: sum.examples + other.examples,
            largest: sum.largest.max(other.largest),
            faults: [sum.faults, other.faults].concat(),
        })
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ../shared"]
async fn real_descriptions_load_and_each_tool_takes_its_own_example() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus");
    assert!(corpus.is_dir(), "{} is missing", corpus.display());
    let mut manifest = manifest(&corpus);
    manifest.sort_by_key(|listed| Reverse(listed.operations));
    let operations: usize = manifest.iter().map(|listed| listed.operations).sum();

    let tasks = manifest.into_iter().map(|listed| try_description(corpus.clone(), listed));
    let Tally { tools, examples, largest: (bytes, tool), mut faults } =
        Tally::sum(tasks.collect()).await;
    println!("{tools} of {operations} operations are tools, and {examples} examples pass");
    println!("the largest detail has {bytes} bytes: {tool}");
    faults.sort();
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
    assert!(tools * 1000 >= operations * 995, "fewer than 99.5% of the operations are tools");
}

fn manifest(corpus: &Path) -> Vec<Listed> {
    let text = fs::read_to_string(corpus.join("MANIFEST.tsv")).unwrap();
    let mut rows = text.lines().map(|line| line.split('\t').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let column = |name| header.iter().position(|it| *it == name).unwrap();
    let (file, operations) = (column("file"), column("operations"));
    rows.map(|row| Listed {
        file: row[file].to_owned(),
        operations: row[operations].parse().unwrap(),
    })
    .collect()
}

async fn try_description(corpus: PathBuf, Listed { file, operations }: Listed) -> Tally {
    let core = CORES.acquire().await.unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let top = file.split('/').next().unwrap();
    let folder = unpack(&corpus, top, scratch.path());
    // A preview sends nothing, so nothing needs to listen there.
    let mut source = json!({"openapi": folder.join(&file), "url": "http://127.0.0.1:9"});
    if top != file {
        source["references"] = json!({"root": folder.join(top)});
    }
    let config = json!({"sources": {"api": source}, "agents": {"local": {"rate": "off"}}});
    let config = Config::parse(&config.to_string()).unwrap();
    let gate = match Gate::builder(config).temporary().open().await {
        Ok(gate) => gate,
        Err(why) => return Tally { faults: vec![format!("{file}: {why}")], ..Tally::default() },
    };
    drop(core);

    let agent = gate.agent("local").unwrap();
    let names: Vec<_> = agent.tools().await.unwrap().into_iter().map(|tool| tool.name).collect();
    let batches = names.chunks(BATCH).map(|names| try_tools(agent.clone(), names.to_vec()));
    let mut tally = Tally::sum(batches.collect()).await;
    let skipped = gate.operator().skipped().await.unwrap();
    for it in &skipped {
        println!("{file}: skipped {} {}: {}", it.method, it.path, it.reason);
    }
    if names.len() + skipped.len() != operations {
        let (tools, skipped) = (names.len(), skipped.len());
        tally.faults.push(format!("{tools} tools and {skipped} skipped, of {operations}"));
    }
    tally.faults.iter_mut().for_each(|fault| *fault = format!("{file}: {fault}"));
    gate.close().await;
    tally
}

/// The folder that holds `top`: the corpus, or `scratch` if it comes as a tarball.
fn unpack<'p>(corpus: &'p Path, top: &str, scratch: &'p Path) -> &'p Path {
    let tarball = corpus.join(format!("{top}.tar.gz"));
    if !tarball.exists() {
        return corpus;
    }
    let tar = Command::new("tar").arg("-xzf").arg(tarball).arg("-C").arg(scratch).status();
    assert!(tar.unwrap().success());
    scratch
}

async fn try_tools(agent: Session, names: Vec<String>) -> Tally {
    let _core = CORES.acquire().await.unwrap();
    let mut tally = Tally { tools: names.len(), ..Tally::default() };
    for name in names {
        let detail = agent.describe(&name, None).await.unwrap();
        let bytes = serde_json::to_vec(&detail).unwrap().len();
        if bytes >= MAX_DETAIL {
            tally.faults.push(format!("{name}: its detail has {bytes} bytes"));
        }
        tally.largest = tally.largest.max((bytes, name.clone()));
        let Some(example) = detail.example else {
            tally.faults.push(format!("{name}: it has no example"));
            continue;
        };
        let preview = agent.preview(CallRequest::new(&name, example.clone())).await.unwrap();
        match preview.errors.first() {
            Some(fault) => tally.faults.push(format!("{name}: {fault}, in {example}")),
            None => tally.examples += 1,
        }
    }
    tally
}
