//! What holds for any request that is read back, tried from a fixed seed.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;

use super::incoming_bodies::{order, upload};
use super::*;

/// Parameters of many styles, with a form, with parts and with JSON.
static OPERATIONS: LazyLock<[Operation; 3]> = LazyLock::new(|| {
    let (text, texts) = (typed("string"), list_of(typed("string")));
    let map = json!({"type": "object", "additionalProperties": text});
    let parameters = json!([
        {"name": "id", "in": "path", "schema": text},
        {"name": "m", "in": "path", "style": "matrix", "explode": true, "schema": texts},
        {"name": "csv", "in": "query", "explode": false, "schema": texts},
        {"name": "many", "in": "query", "schema": texts},
        {"name": "pairs", "in": "query", "explode": false, "schema": map},
        {"name": "deep", "in": "query", "style": "deepObject", "schema": map},
        {"name": "h", "in": "header", "schema": text},
    ]);
    [order(), upload(), json!({"application/json": {}})].map(|content| {
        let post = json!({"parameters": parameters, "requestBody": {"content": content}});
        first(&openapi(json!({"paths": {"/{id}:go/{m}": {"post": post}}})))
    })
});

/// Text made mostly of what means something in a URL, a form or JSON.
fn text() -> impl Strategy<Value = String> {
    r#"([./%?#&=+:;,|"é\[\]-]|%2[cCF]|True|null|a b|[a0-2]){1,4}"#
}

fn map() -> impl Strategy<Value = Value> {
    btree_map("[a0-1,=&é]{1,2}", text(), 1..3).prop_map(|it| json!(it))
}

fn file() -> impl Strategy<Value = Value> {
    (vec(select(&b"\r\n-\0\xffa"[..]), 0..12), text()).prop_map(|(bytes, name)| {
        json!({"base64": BASE64_STANDARD.encode(bytes), "filename": name, "media_type": "a/b"})
    })
}

/// A body, and which of the operations takes it.
fn body() -> impl Strategy<Value = (usize, Value)> {
    let item = (text(), any::<i64>()).prop_map(|(price, n)| json!({"price": price, "n": n}));
    let order = (any::<i64>(), any::<bool>(), vec(text(), 1..3), map(), vec(item, 1..12)).prop_map(
        |(at, paid, expand, metadata, items)| {
            json!({"at": at, "paid": paid, "expand": expand, "metadata": metadata, "items": items, "plain": items})
        },
    );
    let upload = (file(), vec(file(), 1..3), text(), vec(text(), 1..3), any::<u8>()).prop_map(
        |(file, more, note, tags, days)| {
            json!({"file": file, "more": more, "note": note, "tags": tags, "after": {"days": days}})
        },
    );
    prop_oneof![(Just(0), order), (Just(1), upload), (Just(2), map())]
}

/// Bytes of any kind, among enough of the right words to get past the first check.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    const WORDS: &str = "[|]|[]|[0]|[a]|=|&|%|%2|%5B|,|;|.|/|\"|\\|é|{|csv|deep|pairs|items|expand|m|\
        file|\r\n|\r\n\r\n|\r\n--B--|; filename=|\r\ncontent-type: application/json|\
        \r\n--B\r\ncontent-disposition: form-data; name=";
    let word = select(WORDS.split('|').collect::<Vec<_>>()).prop_map(Vec::from);
    vec(prop_oneof![12 => word, 1 => vec(any::<u8>(), 1..3)], 0..10).prop_map(|it| it.concat())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_request_is_read_back_as_the_arguments_that_made_it(
        (id, h) in (text(), text()),
        lists in vec(vec(text(), 1..3), 3),
        (pairs, deep) in (map(), map()),
        (which, body) in body(),
    ) {
        let arguments = json!({
            "id": id, "h": h, "m": lists[0], "csv": lists[1], "many": lists[2],
            "pairs": pairs, "deep": deep, "body": body,
        });
        let back = there_and_back(&OPERATIONS[which], &arguments);
        prop_assume!(back.is_some());
        prop_assert_eq!(back, Some(Ok(arguments)));
    }

    #[test]
    fn no_request_makes_it_panic(texts in vec(noise(), 4), body in noise()) {
        let [id, m, query, header] = [0, 1, 2, 3].map(|at| String::from_utf8_lossy(&texts[at]));
        let framed = [b"--B\r\ncontent-disposition: form-data; name=", &*body, b"\r\n--B--"].concat();
        let bodies = [
            ("application/x-www-form-urlencoded", &body),
            ("multipart/form-data; boundary=B", &framed),
            ("application/json", &body),
        ];
        for (operation, (media_type, body)) in OPERATIONS.iter().zip(bodies) {
            let schema = operation.input_schema();
            for (path, more) in [(&*format!("/{id}:go/;{m}"), &*header), ("/a:go/;m", "")] {
                let headers = [
                    ("h".to_owned(), header.to_string()),
                    ("content-type".to_owned(), format!("{media_type}{more}")),
                ];
                let incoming = Incoming { method: "POST", path, query: &query, headers: &headers, body };
                let arguments = operation.arguments(&incoming, &schema);
                prop_assert!(arguments.is_err() || operation.fit(&incoming).is_some());
            }
        }
    }
}
