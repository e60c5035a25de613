//! A gate in front of an HTTP API: an agent finds a tool, previews a call and makes it. The service gets a
//! credential that the agent never sees, even when the service echoes it.
//!
//! Run it with `cargo run -p effectgate --example openapi`. The service is a few lines at the end.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use effectgate::{CallRequest, Config, Gate};
use serde_json::{Value, json};

const TOKEN: &str = "made-up-token-7d793037a076";

const DESCRIPTION: &str = "
openapi: 3.0.3
info: {title: Shop, version: '1'}
paths:
  /orders/{id}:
    get:
      operationId: getOrder
      summary: Get an order
      parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (received, body) = run().await?;
    println!("the service got: {received}\nthe agent got: {body}");
    Ok(())
}

/// Gives the `Authorization` that the service got, and the body that the agent got.
async fn run() -> Result<(String, Value), Box<dyn Error>> {
    let (folder, listener) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
    let config = write_files(folder.path(), listener.local_addr()?)?;
    let service = thread::spawn(move || serve_once(&listener));

    let gate = Gate::open(Config::load(config)?).await?;
    let agent = gate.agent("local")?;

    let hits = agent.search("look at an order", 1).await?;
    let name = &hits.first().ok_or("no tool was found")?.tool.name;
    println!("{name} takes {}", agent.describe(name, None).await?.input_schema);

    let request = CallRequest::new(name, json!({"id": 42}));
    let http = agent.preview(request.clone()).await?.request.ok_or("no request")?;
    println!("it would send {} {}", http.method, http.url);

    // With no policy, a read needs no approval.
    let body = agent.call(request).await?.result.ok_or("no result")?.body;
    gate.close().await;
    Ok((service.join().map_err(|_| "the service panicked")??, body))
}

/// Writes what an operator would, and gives the configuration's path.
fn write_files(folder: &Path, service: SocketAddr) -> io::Result<PathBuf> {
    let config = format!(
        "
sources:
  shop:
    openapi: shop.yaml
    url: http://{service}
    auth: {{bearer: {{file: shop.token}}}}
"
    );
    fs::write(folder.join("shop.yaml"), DESCRIPTION)?;
    fs::write(folder.join("shop.token"), TOKEN)?;
    let path = folder.join("effectgate.yaml");
    fs::write(&path, config).map(|()| path)
}

/// Answers one request, and carelessly repeats its `Authorization`.
fn serve_once(listener: &TcpListener) -> io::Result<String> {
    let (mut stream, _) = listener.accept()?;
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut headers = head.iter().filter_map(|line| line.split_once(": "));
    let found = headers.find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let authorization = found.unwrap_or_default().1.to_owned();

    let body = json!({"status": "shipped", "asked_by": authorization}).to_string();
    let head = format!("content-type: application/json\r\ncontent-length: {}", body.len());
    write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}")?;
    Ok(authorization)
}

#[tokio::test]
async fn the_service_gets_the_credential_and_the_agent_does_not() {
    let (received, body) = run().await.unwrap();
    assert_eq!(received, format!("Bearer {TOKEN}"));
    assert_eq!(body["status"], "shipped");
    assert!(body["asked_by"].is_string() && !body.to_string().contains(TOKEN), "{body}");
}
