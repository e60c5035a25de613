//! A tool written in Rust, behind a policy: a small refund goes out, a large one waits for a person, and a
//! huge one is denied. A retry pays nothing twice.
//!
//! Run it with `cargo run -p effectgate --example approval`.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use effectgate::{CallRequest, Config, Gate, Recovery, Tool, ToolError};
use serde_json::json;

const CONFIG: &str = "
sources: {}
agents:
  support: {}
policy:
  - {tools: [bank_refund], when: args.amount <= 50, decision: allow}
  - {tools: [bank_refund], when: args.amount > 5000, decision: deny, message: Ask finance.}
";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("the bank has paid {}", run().await?);
    Ok(())
}

/// Gives what the bank has paid in all.
async fn run() -> Result<u64, Box<dyn Error>> {
    let paid = Arc::new(AtomicU64::new(0));
    let builder = Gate::builder(Config::parse(CONFIG)?).tool(refund_tool(Arc::clone(&paid)));
    // Without `temporary`, calls and approvals outlast the program, in the configuration's `data`.
    let gate = builder.temporary().open().await?;
    let (agent, person) = (gate.agent("support")?, gate.operator());
    let refund = |amount: u64| CallRequest::new("bank_refund", json!({"amount": amount}));

    let small = agent.call(refund(20)).await?;
    println!("20: {}", small.state);
    let retry = agent.call(refund(20)).await?;
    println!("20 again: {}, replayed: {}", retry.state, retry.replayed);

    let large = agent.call(refund(700)).await?;
    println!("700: {}", large.state);
    // The digest binds the approval to the very call that the person was shown.
    let shown = person.get(large.id).await?;
    println!("  {}", shown.review.ok_or("no review")?.summary);
    person.approve(shown.id, &shown.approval.ok_or("not held")?.digest, None).await?;
    println!("700, approved: {}", agent.wait(large.id, Duration::from_secs(30)).await?.state);

    let refusal = agent.call(refund(9000)).await.err().ok_or("not refused")?;
    println!("9000: {}: {refusal}", refusal.code);

    gate.close().await;
    Ok(paid.load(Ordering::SeqCst))
}

fn refund_tool(paid: Arc<AtomicU64>) -> Tool {
    let schema = json!({"properties": {"amount": {"type": "integer"}}, "required": ["amount"]});
    let tool = Tool::write("bank_refund", schema, Recovery::by_person(), move |call| {
        let paid = Arc::clone(&paid);
        async move {
            // `failed` vouches that nothing has happened. Any other error leaves the call unknown.
            let amount = call.arguments["amount"].as_u64();
            let amount = amount.ok_or_else(|| ToolError::failed("the amount is negative"))?;
            paid.fetch_add(amount, Ordering::SeqCst);
            Ok(json!({"refunded": amount}))
        }
    });
    tool.description("Refund a customer")
}

#[tokio::test]
async fn the_allowed_and_the_approved_refund_are_each_paid_once() {
    assert_eq!(run().await.unwrap(), 20 + 700);
}
