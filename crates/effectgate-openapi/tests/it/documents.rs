//! Which files import, and which of their operations.

use super::*;

#[test]
fn a_file_imports_however_it_was_saved() {
    const YAML: &str = "\
swagger: 2.0
info: {title: Atlas}
host: shop.test
paths:
  /places:
    get:
      operationId: listPlaces
      description: Lists places. In pages.
      parameters:
        - {name: country, in: query, type: string, enum: [NO, SE]}
        - {name: limit, in: query, type: integer, maximum: 18446744073709552000}
      responses:
        200: {description: Places}
";
    let windows = format!("\u{feff}{}", YAML.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [YAML.into(), windows.into_bytes(), utf16] {
        let description = import(&bytes, &options()).unwrap();
        let operation = &description.operations[0];
        assert_eq!(description.title, "Atlas");
        assert_eq!((operation.name(), operation.summary()), ("shop_list_places", "Lists places."));
        let arguments = json!({"limit": 5, "country": "NO"});
        assert_eq!(target(operation, arguments), "/places?country=NO&limit=5");
    }
}

#[test]
fn an_error_names_its_cause_and_its_line() {
    for (text, expected) in [
        ("", "not an OpenAPI description"),
        ("<!doctype html>", "not an OpenAPI description"),
        ("Not found", "not an OpenAPI description"),
        (r#"{"name": "a-package"}"#, "not an OpenAPI description"),
        ("{\n\"openapi\": \"3.0.0\",\n\"paths\": {", "line 3"),
        ("openapi: 3.0.0\npaths:\n  /a: b: c\n", "line 3"),
        ("```yaml\nopenapi: 3.0.0\npaths: {}\n```", "line 1 there is a Markdown fence"),
        ("swagger: '1.2'", "version `1.2`"),
        ("openapi: 3.1.0\npaths: []", "`paths`"),
        ("openapi: 3.1.0\npaths: {$ref: paths.yaml}", "another file"),
    ] {
        let error = import(text.as_bytes(), &options()).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_faulty_operation_is_skipped_with_its_reason_and_the_rest_import() {
    let header = |required| json!([{"name": "a b", "in": "header", "required": required}]);
    let using =
        |name| json!({"parameters": [{"name": "q", "in": "query", "schema": component(name)}]});
    let faulty = [
        ("/header", json!({"parameters": header(true)}), "a header `a b`"),
        ("/far", using("Near"), "`far.yaml#/Far` is in another file"),
        ("/far-again", using("Loop"), "another file"),
        ("/dangling", using("Missing"), "refers to nothing"),
        ("/endless", json!({"parameters": [{"$ref": "#/x-self"}]}), "only to more references"),
        ("/nameless", json!({"parameters": [{"in": "query"}]}), "no name"),
        ("/a/%2E./b", json!({}), "`..` segment"),
        ("/{open", json!({}), "brace"),
        ("/number", json!(7), "not an object"),
    ];
    let mut document = openapi(json!({
        "paths": {"/fine": {"post": {"parameters": header(false)}}},
        "x-self": {"$ref": "#/x-self"},
        "components": {"schemas": {
            "Near": {"properties": {"loop": component("Loop"), "far": component("Edge")}},
            "Loop": {"items": component("Near")},
            "Edge": {"$ref": "far.yaml#/Far"},
        }},
    }));
    for (path, operation, _) in &faulty {
        document["paths"][path] = json!({"post": operation});
    }
    let description = read(&document);
    assert_eq!(description.operations.len(), 1);
    assert_eq!(description.operations[0].summary(), "POST /fine");
    assert!(argument_names(&description.operations[0]).is_empty());
    assert_eq!(description.skipped.len(), faulty.len());
    for (skipped, (path, _, reason)) in description.skipped.iter().zip(faulty) {
        assert_eq!((&*skipped.method, &*skipped.path), ("POST", path));
        assert!(skipped.reason.contains(reason), "{skipped:?}");
    }
}

#[test]
fn path_items_and_bodies_may_be_references() {
    let description = read(&openapi(json!({
        "paths": {"/a": {"$ref": "#/components/pathItems/A", "get": {}}, "x-note": {"get": {}}},
        "components": {
            "pathItems": {"A": {"put": {"requestBody": {"$ref": "#/components/requestBodies/B"}}}},
            "requestBodies": {"B": {"content": {"*/*": {"schema": {"type": "array"}}}}},
        },
    })));
    let names: Vec<_> = description.operations.iter().map(Operation::name).collect();
    assert_eq!(names, ["shop_get_a", "shop_put_a"]);
    let request = call(&description.operations[1], json!({"body": []})).unwrap();
    assert_eq!(request.header("content-type"), Some("application/json"));
}

#[test]
fn a_description_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<Description>();
}

#[test]
fn any_method_that_the_description_names_is_a_tool() {
    let description = read(&openapi(json!({"paths": {"/a": {
        "query": {},
        "additionalOperations": {"COPY": {}, "CONNECT": {}, "A B": {}},
    }}})));
    let methods: Vec<_> = description.operations.iter().map(Operation::method).collect();
    assert_eq!((methods, description.skipped.len()), (vec!["QUERY", "COPY"], 2));
}
