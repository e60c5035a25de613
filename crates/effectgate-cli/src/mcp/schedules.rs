//! `gate_schedule`.

use effectgate::internal::invalid_arguments;
use effectgate::{Error, ScheduleFilter, ScheduleRequest, Session};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// The arguments that say what a schedule is, where the others choose schedules.
const TERMS: [&str; 10] =
    ["at", "every", "cron", "timezone", "goal", "input", "tool", "arguments", "ceiling", "name"];
const FILTER: [&str; 3] = ["state", "cursor", "limit"];

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Create {},
    List {},
    Show { id: String },
    Update { id: String },
    Pause { id: String },
    Resume { id: String },
    Cancel { id: String },
}

/// Does what the accepted arguments ask, and gives what the REST API would.
pub(super) async fn act(
    session: &Session,
    given: &Value,
    idempotency_key: Option<String>,
) -> Result<Value, Error> {
    let schedule = match pick(given, &["action", "id"])? {
        Action::List {} => {
            let filter: ScheduleFilter = pick(given, &FILTER)?;
            return Ok(json!(session.schedules(filter).await?));
        }
        Action::Create {} => {
            let mut request: ScheduleRequest = pick(given, &TERMS)?;
            request.idempotency_key = idempotency_key;
            session.create_schedule(request).await
        }
        Action::Show { id } => session.schedule(id.parse()?).await,
        Action::Update { id } => session.update_schedule(id.parse()?, pick(given, &TERMS)?).await,
        Action::Pause { id } => session.pause_schedule(id.parse()?).await,
        Action::Resume { id } => session.resume_schedule(id.parse()?).await,
        Action::Cancel { id } => session.cancel_schedule(id.parse()?).await,
    };
    Ok(json!(schedule?))
}

/// Some models fill in every property, so those of other actions are passed over.
fn pick<T: DeserializeOwned>(given: &Value, names: &[&str]) -> Result<T, Error> {
    let member = |name: &&str| Some(((*name).to_owned(), given.get(name)?.clone()));
    let members: Map<_, _> = names.iter().filter_map(member).collect();
    serde_json::from_value(members.into()).map_err(|why| invalid_arguments(&[why]))
}
