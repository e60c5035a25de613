//! What holds for any arguments and any schema, tried from a fixed seed.

use percent_encoding::percent_decode_str;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use url::Url;

use super::*;

/// Text made mostly of what means something in a URL.
fn awkward_text() -> impl Strategy<Value = String> {
    r"([./\\%?#&=+@:; \t\né]|%2[eEfF]|[a-z]){0,6}"
}

/// Keywords with values of any shape, right or wrong.
fn careless_schema() -> impl Strategy<Value = Value> {
    const KEYWORDS: &str = "type enum const required properties patternProperties items allOf oneOf \
        anyOf not if pattern minimum exclusiveMinimum maxLength multipleOf nullable readOnly default \
        additionalProperties unevaluatedProperties dependentRequired discriminator $id $ref";
    let leaves = json!([
        null,
        true,
        false,
        0,
        -1,
        1.5,
        1e30,
        "",
        "string",
        "array",
        "(",
        "7",
        [],
        {},
        component("A"),
        component("B"),
    ]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(4, 24, 4, |inner| {
        let keyword = select(KEYWORDS.split_whitespace().collect::<Vec<_>>());
        prop_oneof![
            1 => vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => vec((keyword, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_upstream_reads_the_values_that_were_given(id in awkward_text(), q in awkward_text()) {
        let operation = get("/{id}/end", json!([{"name": "q", "in": "query"}]));
        match operation.request(&json!({"id": id, "q": q})) {
            Err(_) => prop_assert!(matches!(&*id, "" | "." | "..")),
            Ok(request) => {
                let url = Url::parse(&request.url).unwrap();
                let decode = |segment| percent_decode_str(segment).decode_utf8().unwrap();
                let segments: Vec<_> = url.path_segments().unwrap().map(decode).collect();
                prop_assert_eq!(url.origin().ascii_serialization(), "https://shop.test");
                prop_assert_eq!(segments, [&*id, "end"]);
                prop_assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("q".into(), q.into())]);
            }
        }
    }

    #[test]
    fn any_schema_compiles(body in careless_schema(), a in careless_schema(), b in careless_schema()) {
        for operation in read(&posting(body, json!({"A": a, "B": b}))).operations {
            let schema = InputSchema::new(operation.input_schema());
            prop_assert_eq!(schema.check(), Ok(()));
            let _ = schema.accept(json!({"body": {"type": [1]}}));
        }
    }
}
