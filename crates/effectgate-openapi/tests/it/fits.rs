//! Which operation a client's request is for.

use super::*;

/// The closest of these paths, on a server whose own path is `/v1`.
fn closest(paths: &[&str], target: &str) -> Option<String> {
    let paths: Value = paths.iter().map(|path| (*path, json!({"get": {}}))).collect();
    let document = openapi(json!({"servers": [{"url": "https://shop.test/v1"}], "paths": paths}));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let incoming = Incoming { method: "GET", path, query, headers: &[], body: &[] };
    let operations = read(&document).operations;
    assert!(operations.iter().all(|it| it.fit(&Incoming { method: "PUT", ..incoming }).is_none()));
    let fits = operations.iter().filter_map(|it| Some((it.fit(&incoming)?, it.path().to_owned())));
    let mut fits: Vec<_> = fits.collect();
    fits.sort();
    let (best, path) = fits.pop()?;
    assert!(fits.iter().all(|(other, _)| *other < best), "a tie for {target}");
    Some(path)
}

#[test]
fn the_closest_fit_says_most_from_the_left() {
    let paths =
        ["/", "/{a}/{b}", "/{a}/me", "/u/{b}", "/u/{b}.json", "/u/{b}:stop", "/u/all", "/u", "/u/"];
    for (target, expected) in [
        ("/", "/"),
        ("/v1", "/"),
        ("/x/y", "/{a}/{b}"),
        ("/x/me", "/{a}/me"),
        ("/u/me", "/u/{b}"),
        ("/v1/u/me", "/u/{b}"),
        ("/v1x/u", "/{a}/{b}"),
        ("/u/a.json", "/u/{b}.json"),
        ("/u/.json", "/u/{b}"),
        ("/u/a%3astop", "/u/{b}:stop"),
        ("/%75/%61ll", "/u/all"),
        ("/u/all/", "/u/all"),
        ("/u/allx", "/u/{b}"),
        ("/v1/u", "/u"),
        ("/u/", "/u/"),
    ] {
        assert_eq!(closest(&paths, target).as_deref(), Some(expected), "{target}");
    }
}

#[test]
fn a_query_in_the_described_path_is_needed_and_fits_closer() {
    let paths = ["/x", "/x?uploads", "/x?mode=a", "/y?q={q}"];
    for (target, expected) in [
        ("/x?upload", Some("/x")),
        ("/x?n=1&uploads", Some("/x?uploads")),
        ("/x?uploads=", Some("/x?uploads")),
        ("/x?mode=%61", Some("/x?mode=a")),
        ("/x?mode=ab", Some("/x")),
        ("/y?q=1", Some("/y?q={q}")),
        ("/y", None),
    ] {
        assert_eq!(closest(&paths, target).as_deref(), expected, "{target}");
    }
    let operation = get("/y?all&q={q}", json!([]));
    assert_eq!(receive(&operation, "/y?q=a+b&all", &[], b""), Ok(json!({"q": "a b"})));
    assert_refused(receive(&operation, "/y?q=a&all&q=b", &[], b""), "q: not a query parameter");
}

#[test]
fn nothing_that_leads_to_another_path_fills_a_variable() {
    for target in ["/u/.", "/u/..", "/u/%2e%2E", "/u/", "/u//", "/u/a//", "//u/a", "/u%2Fa", "u/a"]
    {
        assert_eq!(closest(&["/u/{id}", "/u/a"], target), None, "{target}");
    }
    assert_eq!(closest(&["/a%2Fb"], "/a/b"), None);
}

#[test]
fn a_segment_is_divided_where_the_client_divided_it() {
    let divided = |path, target| receive(&get(path, json!([])), target, &[], b"");
    for (path, target, a, b) in [
        ("/{a}/{b}", "/x%2Fy/z+", "x/y", "z+"),
        ("/{a}.{b}", "/x.tar.gz", "x.tar", "gz"),
        ("/{a}:{b}", "/x:y%3Az", "x", "y:z"),
        ("/{a}2{b}", "/x2y%20z", "x", "y z"),
        ("/{a}{b}", "/x.json", "x", ".json"),
        ("/f(a='{a}',b={b})", "/f%28a=%27é%27,b=1%29", "é", "1"),
        ("/{a}/{b}/{a}", "/x/y/x", "x", "y"),
    ] {
        assert_eq!(divided(path, target), Ok(json!({"a": a, "b": b})), "{path}");
    }
    assert_refused(divided("/{a}/{a}", "/x/y"), "a: stands twice");
    assert_refused(divided("/{a}", "/x/y"), "arguments: the method or the path");
}

#[test]
fn many_variables_in_a_segment_do_not_multiply_the_work() {
    let path: String = (0..30).map(|n| format!("{{v{n}}}-")).collect();
    assert_eq!(closest(&[&format!("/{{a}}!{path}")], &format!("/{}", "-".repeat(50_000))), None);
}
