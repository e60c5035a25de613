//! What holds for any request that a client sends, and for any description.

use std::collections::HashSet;
use std::sync::LazyLock;

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::InputSchema;
use effectgate_core::tool::MAX_NAME_LENGTH;
use effectgate_openapi::{Description, Incoming, Operation, Options, import};
use serde_json::{Value, json};

use crate::reply::oracle::JSON;
use crate::sample::{Draw, stranger};

const SHOP: &str = include_str!("shop.yaml");

const SEGMENT: &str = "a|7|latest|.|%2e|%2F|%|%25|;|;m=|,|=|/|é|+|.json";
const PAIRS: &str = "&n=|&tags=|&tags[]=|&csv=|&meta[a]=|&items[0][n]=|&items|&meta|[|]|[0]|[tags]|%5B|=|&|,|%2C|%|+|a|7|-|.|é";
const PARTS: &str = "\r\n--B\r\ncontent-disposition: form-data; name=|file|tags|meta|[a]|\"|\\|; filename=|\r\n\r\n|\r\n|\
    \r\ncontent-type: application/json|{\"a\":\"b\"}|a|--B";
const YAML: &str = "\n|  |- |: |, |{|}|[|]|\"|*texts|*map|&map |<<: |null|true|-1|1e99|$ref|#/|/|{id}|allOf|oneOf|not|type|\
    array|object|required|nullable|enum|default|pattern|(|content|cookie|label|3.1.0|swagger: \"2.0\"";

static TOOLS: LazyLock<Vec<(InputSchema, Operation)>> = LazyLock::new(|| {
    let Description { operations, skipped, .. } = imported(SHOP.as_bytes()).unwrap();
    assert_eq!(skipped, []);
    operations.into_iter().map(|it| (InputSchema::new(it.input_schema()), it)).collect()
});

/// What the gate sends for a client's request is that operation's, lacks the client's credential, and
/// would be sent again as it is.
pub(crate) fn what_is_read_is_sent_as_it_was_meant(bytes: &[u8]) {
    let (draw, credential) = (&mut Draw(bytes), &stranger(bytes)[2..]);
    let (method, path, media_type, words) = draw.pick(&[
        ("GET", "/orders/{}", "", ""),
        ("POST", "/orders/{}", "application/x-www-form-urlencoded", PAIRS),
        ("PUT", "/orders/{}", "application/json", JSON),
        ("POST", "/files/{}.json/;m={}", "multipart/form-data; boundary=B", PARTS),
    ]);
    let mut text = |words, most| String::from_utf8_lossy(&draw.noise(words, most)).into_owned();
    let path = text("/v1", 1)
        + &path.replacen("{}", &text(SEGMENT, 3), 1).replace("{}", &text(SEGMENT, 4));
    let (query, header) = (text(PAIRS, if method == "GET" { 12 } else { 1 }), text(SEGMENT, 2));
    let body = match words {
        "" => Vec::new(),
        PARTS => {
            [b"--B\r\ncontent-disposition: form-data; name=", &*draw.rest(words), b"\r\n--B--"]
                .concat()
        }
        _ => draw.rest(words),
    };
    let headers = [("content-type".into(), media_type.into()), ("h".into(), header)];
    let query = format!("api_key={credential}&{query}");
    let incoming = Incoming { method, path: &path, query: &query, headers: &headers, body: &body };

    let mut fits = HashSet::new();
    for (schema, operation) in &*TOOLS {
        let Some(fit) = operation.fit(&incoming) else {
            assert!(operation.arguments(&incoming, schema.document()).is_err());
            continue;
        };
        assert!(fits.insert(format!("{fit:?}")), "two operations fit {path} equally");
        let Some(arguments) = read(operation, schema, &incoming) else { continue };
        assert!(!arguments.to_string().contains(credential), "{arguments}");
        let Ok(sent) = operation.request(&arguments) else { continue };
        let HttpRequest { method, url, headers, body } = &sent;
        let target =
            url.strip_prefix("https://shop.test").filter(|it| it.starts_with("/v1/")).unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let again = read(operation, schema, &Incoming { method, path, query, headers, body });
        let resent = again.as_ref().and_then(|it| operation.request(it).ok());
        assert_eq!(resent.map(|it| it.view()), Some(sent.view()), "{arguments} became {again:?}");
    }
}

pub(crate) fn any_description_is_refused_or_gives_sound_tools(bytes: &[u8]) {
    let (draw, mut document) = (&mut Draw(bytes), Vec::from(SHOP));
    // Arbitrary bytes are hardly ever a description, so some inputs spoil one that is.
    if draw.one_in(4) {
        for _ in 0..=draw.below(3) {
            let (start, from) = (draw.below(document.len()), draw.below(SHOP.len()));
            let copied = SHOP.as_bytes()[from..].iter().take(draw.below(24)).copied().collect();
            let patch = if draw.one_in(3) { copied } else { draw.noise(YAML, 3) };
            document.splice(start..document.len().min(start + draw.below(12)), patch);
        }
    } else {
        document = draw.0.to_vec();
    }
    let Some(description) = imported(&document) else { return };
    let mut names = HashSet::new();
    for operation in &description.operations {
        let name = operation.name();
        assert!(names.insert(name) && name.len() <= MAX_NAME_LENGTH && name.is_ascii(), "{name}");
        let schema = InputSchema::new(operation.input_schema());
        assert_eq!(schema.check(), Ok(()), "{}", schema.document());
        if let Ok(request) = operation.request(&json!({"id": "../@a"})) {
            let origin = operation.server().unwrap().as_str().split_inclusive('/').take(3);
            assert!(request.url.starts_with(&origin.collect::<String>()), "{}", request.url);
        }
    }
}

fn imported(document: &[u8]) -> Option<Description> {
    import(document, &Options { source: "shop".into(), ..Options::default() }).ok()
}

fn read(operation: &Operation, schema: &InputSchema, incoming: &Incoming<'_>) -> Option<Value> {
    operation.arguments(incoming, schema.document()).and_then(|it| schema.accept(it)).ok()
}
