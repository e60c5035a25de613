use super::*;

/// Route, operation id and summary.
const OPERATIONS: &[(&str, &str, &str)] = &[
    ("POST /repos/{repo}/issues/{issue_number}/comments", "addComment", "Create an issue comment"),
    ("GET /repos/{repo}/issues/{issue_number}", "getIssue", "Get an issue"),
    ("PATCH /repos/{repo}/issues/{issue_number}", "updateIssue", "Update an issue"),
    ("DELETE /repos/{repo}/issues/{issue_number}", "deleteIssue", "Delete an issue"),
    ("GET /repos/{repo}/issues/pinned", "pinned", "Pinned"),
    ("GET /repos/{repo}/issues", "listIssues", "List issues"),
    ("POST /repos/{repo}/issues", "createIssue", "Create an issue"),
    ("GET /search/issues", "searchIssues", "Search issues"),
    ("GET /movie/{movie_id}/credits", "credits", "Cast and crew"),
    ("GET /search/movie", "searchMovie", "Look up by title"),
    ("GET /movie/{movie_id}/similar/movies", "similar", "Others like it"),
    ("GET /users/{id}/events", "users.events", "List events"),
    ("GET /teams/events", "teams.events", "List events"),
    ("GET /me/events", "me.events", "List events"),
    ("POST /webhooks", "subscribe", "Subscribe"),
];

fn document(
    &(route, id, summary): &(&'static str, &'static str, &'static str),
) -> Document<'static> {
    let (method, path) = route.split_once(' ').unwrap();
    let variables = route::segments(path).filter(|segment| route::is_variable(segment));
    Document {
        name: format!("hub_{id}").leak(),
        source: "hub",
        id: Some(id),
        method: Some(method),
        path: Some(path),
        summary,
        description: "",
        tags: Vec::new(),
        arguments: variables.map(|variable| (variable.trim_matches(['{', '}']), true)).collect(),
        is_read: method == "GET",
        deprecated: false,
    }
}

fn index() -> Index {
    Index::build(OPERATIONS.iter().map(document))
}

fn ids(numbers: Vec<usize>) -> Vec<&'static str> {
    numbers.into_iter().map(|number| OPERATIONS[number].1).collect()
}

fn search(query: &str, hidden: &[&str]) -> Vec<&'static str> {
    ids(index().search(query, 5, &|number| !hidden.contains(&OPERATIONS[number].1)))
}

fn best(query: &str) -> &'static str {
    search(query, &[])[0]
}

fn suppliers(id: &str, hidden: &[&str]) -> Vec<&'static str> {
    let number = OPERATIONS.iter().position(|operation| operation.1 == id).unwrap();
    let needs = index().needs(number, &|number| !hidden.contains(&OPERATIONS[number].1));
    needs.into_iter().flat_map(|(_, suppliers)| ids(suppliers)).collect()
}

#[test]
fn a_tool_that_is_named_comes_first() {
    for query in ["hub_addComment", " addcomment ", "post /repos/{repo}/issues/{n}/comments"] {
        assert_eq!(best(query), "addComment", "{query}");
    }
}

#[test]
fn a_concrete_path_finds_its_closest_template() {
    assert_eq!(best("DELETE /repos/app/issues/7"), "deleteIssue");
    assert_eq!(best("GET /repos/app/issues?state=open"), "listIssues");
    assert_eq!(best("/repos/app/issues/pinned"), "pinned");
}

#[test]
fn the_verb_chooses_the_method() {
    assert_eq!(best("new issue"), "createIssue");
    assert_eq!(best("show the issue"), "getIssue");
    assert_eq!(best("edit issues"), "updateIssue");
    assert_eq!(best("remove an issue"), "deleteIssue");
}

#[test]
fn the_plain_operation_beats_a_nested_one_unless_that_is_asked_for() {
    assert_eq!(best("create an issue"), "createIssue");
    assert_eq!(best("add a comment to an issue"), "addComment");
}

#[test]
fn my_means_the_callers_own() {
    assert_eq!(best("list my events"), "me.events");
}

#[test]
fn part_of_a_word_finds_the_whole() {
    assert_eq!(best("hooks"), "subscribe");
}

#[test]
fn a_deprecated_operation_yields_to_its_twin() {
    let old = Document { deprecated: true, ..document(&OPERATIONS[0]) };
    let index = Index::build([old, document(&OPERATIONS[0])].into_iter());
    assert_eq!(index.search("comment", 5, &|_| true), [1, 0]);
}

#[test]
fn an_id_is_supplied_by_its_collection_and_then_by_a_search() {
    assert_eq!(suppliers("addComment", &[]), ["listIssues", "searchIssues"]);
}

#[test]
fn a_read_that_needs_an_id_does_not_supply_it() {
    assert_eq!(suppliers("credits", &[]), ["searchMovie"]);
}

#[test]
fn another_source_supplies_nothing() {
    let foreign = Document { source: "other", ..document(&OPERATIONS[9]) };
    let index = Index::build([document(&OPERATIONS[8]), foreign].into_iter());
    assert_eq!(index.needs(0, &|_| true), []);
}

#[test]
fn the_best_hit_is_followed_by_its_supplier() {
    assert_eq!(search("cast", &[]), ["credits", "searchMovie"]);
}

#[test]
fn a_hidden_tool_is_neither_a_hit_nor_a_supplier() {
    assert!(!search("hub_deleteIssue", &["deleteIssue"]).contains(&"deleteIssue"));
    assert_eq!(search("cast", &["searchMovie"]), ["credits"]);
    assert_eq!(suppliers("addComment", &["listIssues"]), ["searchIssues"]);
}

#[test]
fn a_query_without_a_known_word_finds_nothing() {
    for query in ["", "the", "zebra", "/", "{}", "\0", &"€".repeat(100_000)] {
        assert_eq!(search(query, &[]), [""; 0]);
    }
    assert_eq!(Index::build(std::iter::empty()).search("issue", 5, &|_| true), [0; 0]);
}

#[test]
fn a_summary_lifted_from_the_description_counts_once() {
    let with = |summary, description| Document { summary, description, ..document(&OPERATIONS[0]) };
    let documents = [with("Bans a user.", "Bans a user."), with("Ban a user", "For good.")];
    assert_eq!(Index::build(documents.into_iter()).search("ban", 5, &|_| true), [1, 0]);
}
