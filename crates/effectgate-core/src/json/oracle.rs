//! What holds for counting the values of any text.

use serde_json::Value;

use crate::json::{self, CONTAINER_VALUES, JsonError, MAX_VALUES};
use crate::reply::oracle::JSON;
use crate::secret::sample::Draw;

/// The count is all that stands between a text and its tree, so no quote or escape may hide a value from it.
pub(crate) fn no_value_escapes_the_count(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let words = Value::from(draw.words(JSON, 6));
    let sound = format!("{{{words}: [{words}, {}]}}", draw.pick(&["0", "-1.5e+3", "null"]));
    assert_eq!(json::count(sound.as_bytes()), 2 * CONTAINER_VALUES + 3, "{sound}");

    let text = draw.rest(JSON);
    let counted = json::count(&text);
    assert!(counted <= text.len() * CONTAINER_VALUES, "the parser counts no shorter text");
    assert_eq!(json::checked(&text).is_some(), json::parse(&text).is_ok());
    match json::parse(&text) {
        Ok(value) => {
            // A byte order mark counts as a word.
            let is_marked = text.starts_with("\u{feff}".as_bytes());
            assert!((counted - usize::from(is_marked)..=counted).contains(&json::count_in(&value)));
            if value.is_array() || value.is_object() {
                assert!(json::weight_of(&value) <= json::weight(&text, MAX_VALUES));
            }
        }
        Err(JsonError::TooMany(_)) => assert!(json::count(&json::long::mark(&text)) > MAX_VALUES),
        Err(_) => {}
    }
}
