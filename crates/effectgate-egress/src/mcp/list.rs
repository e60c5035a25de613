//! Reading a list to its end, within bounds.

use std::collections::HashSet;

use effectgate_core::json::long;
use effectgate_core::mcp::Answer;
use effectgate_core::shape::size;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::peer::McpPeer;

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 5000;
const MAX_BYTES: usize = 16 << 20;

/// As much of a list as could be had.
#[derive(Default)]
pub(super) struct List {
    pub(super) items: Vec<Value>,
    /// The answer that ended the listing early.
    pub(super) fault: Option<Answer>,
}

impl McpPeer {
    /// `member` is where each page has its items.
    pub(super) async fn list(&self, method: &str, member: &str) -> List {
        let (mut list, mut cursors, mut bytes) = (List::default(), HashSet::new(), 0);
        let (mut params, deadline) = (json!({}), Instant::now() + self.timeout());
        let why = loop {
            let patience = deadline.saturating_duration_since(Instant::now());
            let mut page = match self.ask(method, params, patience).await {
                // Numbers in a tool's schema are bounds, which are compared and not passed on.
                Answer::Result(page) if member == "tools" => long::rounded(&page).into_owned(),
                Answer::Result(page) => page,
                Answer::Silence(_) if Instant::now() >= deadline => {
                    break format!("it did not end within {:?}", self.timeout());
                }
                fault => return List { fault: Some(fault), ..list },
            };
            bytes += size(&page);
            let Some(Value::Array(items)) = page.get_mut(member).map(Value::take) else {
                break format!("a page has no `{member}`");
            };
            list.items.extend(items);
            if list.items.len() > MAX_ITEMS {
                break format!("it has over {MAX_ITEMS} items");
            }
            params = match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                None => return list,
                Some(_) if bytes > MAX_BYTES => break format!("it has over {MAX_BYTES} bytes"),
                Some(it) if !cursors.insert(it.to_owned()) => break "its cursor repeats".into(),
                Some(_) if cursors.len() >= MAX_PAGES => {
                    break format!("it has over {MAX_PAGES} pages");
                }
                Some(cursor) => json!({"cursor": cursor}),
            };
        };
        list.items.truncate(MAX_ITEMS);
        List { fault: Some(Answer::Status(200, why)), ..list }
    }
}
