use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::outcome::Outcome;

fn shaped(
    body: &Value,
    fields: &[&str],
    offset: usize,
    limit: Option<usize>,
    max: Option<usize>,
) -> CallResult {
    let mut result = Outcome::value(body.clone()).result.unwrap();
    let shape =
        Shape { fields: fields.iter().map(|field| field.to_string()).collect(), offset, limit };
    apply(&mut result, &shape, max, || "read the call again".to_owned());
    result
}

/// Every page, as an agent that follows `next_offset` would get them.
fn pages(body: &Value, fields: &[&str], max: usize) -> Vec<Value> {
    let (mut pages, mut offset) = (Vec::new(), Some(0));
    while let Some(at) = offset {
        let result = shaped(body, fields, at, None, Some(max));
        assert!(size(&result) <= max, "{} bytes", size(&result));
        offset = result.page.and_then(|page| page.next_offset);
        assert!(offset.is_none_or(|next| next > at && result.truncated));
        pages.push(result.body);
    }
    pages
}

fn orders(count: usize) -> Value {
    let order =
        |id| json!({"id": id, "note": "n".repeat(40), "customer": {"name": "Ada", "vip": true}});
    json!({"tags": ["a"], "data": (0..count).map(order).collect::<Vec<_>>(), "has_more": false})
}

#[test]
fn a_result_that_fits_and_is_not_shaped_is_untouched() {
    let result = shaped(&orders(3), &[], 0, None, Some(64_000));
    assert_eq!(
        (result.body, result.truncated, result.page, result.note),
        (orders(3), false, None, None)
    );
}

#[test]
fn fields_pass_through_arrays_in_any_usual_spelling() {
    for fields in [["data.id", "data.customer.name"], ["$.data[*].id", "data[].customer.name"]] {
        let result = shaped(&orders(1), &fields, 0, None, None);
        assert_eq!(
            (result.body, result.note),
            (json!({"data": [{"id": 0, "customer": {"name": "Ada"}}]}), None)
        );
    }
    let body = json!([{"@odata.id": 1, "owner": null, "other": 2}]);
    assert_eq!(
        shaped(&body, &["@odata.id", "owner.name"], 0, None, None).body,
        json!([{"@odata.id": 1, "owner": null}])
    );
}

#[test]
fn a_field_that_matches_nothing_is_a_note_and_no_error() {
    let result = shaped(&orders(1), &["has_more", "dta"], 0, None, None);
    assert_eq!(result.body, json!({"has_more": false}));
    assert!(result.note.unwrap().ends_with("did you mean `data`?"));
    assert_eq!(shaped(&json!("text"), &["id"], 0, None, None).body, "text");
}

#[test]
fn offset_and_limit_page_the_main_list_and_keep_the_rest() {
    let result = shaped(&orders(5), &["data.id", "has_more"], 1, Some(2), None);
    assert_eq!(result.body, json!({"data": [{"id": 1}, {"id": 2}], "has_more": false}));
    assert_eq!(
        json!(result.page),
        json!({"path": "data", "offset": 1, "count": 2, "total": 5, "next_offset": 3})
    );
    assert!(result.truncated && result.note.unwrap().contains("`offset` 3"));

    let beyond = shaped(&orders(5), &[], usize::MAX, Some(2), None);
    assert_eq!((&beyond.body["data"], beyond.truncated), (&json!([]), false));
}

#[test]
fn the_pages_of_a_large_list_text_or_map_add_up_to_it() {
    let list = orders(500);
    let items: Vec<Value> = pages(&list, &[], 4000)
        .iter()
        .flat_map(|page| page["data"].as_array().unwrap().clone())
        .collect();
    assert_eq!(json!(items), list["data"]);

    let text = json!({"name": "a.txt", "content": "é\"\n😀".repeat(3000)});
    let parts: String =
        pages(&text, &[], 4000).iter().map(|page| page["content"].as_str().unwrap()).collect();
    assert_eq!(parts, text["content"]);

    let map: Value = (0..2000).map(|n| (format!("key{n}"), json!(n))).collect();
    let members: Value =
        pages(&map, &[], 4000).iter().flat_map(|page| page.as_object().unwrap().clone()).collect();
    assert_eq!(members, map);
}

#[test]
fn a_limit_does_not_change_what_is_paged() {
    let body = json!({"tags": ["a", "b"], "text": "x".repeat(20_000)});
    assert_eq!(
        [None, Some(10)]
            .map(|limit| shaped(&body, &[], 3000, limit, Some(4000)).page.unwrap().path),
        ["text"; 2]
    );
}

#[test]
fn one_huge_item_keeps_its_small_fields_and_its_text_can_still_be_had() {
    let body = json!({"items": [{"id": 7, "text": "x".repeat(20_000)}, {"id": 8}]});
    let first = shaped(&body, &[], 0, None, Some(4000));
    assert_eq!(first.body["items"][0]["id"], 7);
    assert!(first.note.unwrap().contains("`fields` that name"));
    let text: String = pages(&body, &["items.0.text"], 4000)
        .iter()
        .map(|page| page["items"]["text"].as_str().unwrap())
        .collect();
    assert_eq!(text.len(), 20_000);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<i64>().prop_map(Value::from),
        "\\PC{0,400}".prop_map(Value::from),
        Just(Value::Null)
    ];
    leaf.prop_recursive(4, 200, 12, |inner| {
        let members =
            prop::collection::vec(("\\PC{0,60}", inner.clone()), 0..12).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..12).prop_map(Value::from), members]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_page_of_any_body_fits_and_paging_ends(body in any_json()) {
        prop_assert!(!pages(&body, &[], 2000).is_empty());
    }
}
