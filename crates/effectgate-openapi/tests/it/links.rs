//! The calls that a response leads to.

use super::*;

#[test]
fn a_link_fills_its_targets_arguments_from_the_exchange() {
    let links = json!({
        "read": {"operationId": "getOrder", "parameters": {
            "path.id": "$response.body#/id",
            "$note": "{$method} {$request.query.$tag} {$response.header.ETag} for $5",
            "query.id": "$response.body#/missing",
        }},
        "amend": {"operationRef": "#/paths/~1orders~1{id}/put", "requestBody": {
            "was": "$request.body#/size", "at": "$url", "fixed": 1,
        }},
        "lost": {"operationId": "nothing"},
    });
    let description = read(&openapi(json!({"paths": {
        "/orders": {"post": {
            "parameters": [{"name": "$tag", "in": "query"}],
            "requestBody": {},
            "responses": {"2XX": {"links": links}, "204": {}},
        }},
        "/orders/{id}": {
            "get": {"operationId": "getOrder", "parameters": [
                {"name": "id", "in": "query"}, {"name": "$note", "in": "query"},
            ]},
            "put": {"requestBody": {}},
        },
    }})));
    let [create, get, _] = &description.operations[..] else { unreachable!() };

    let arguments = json!({"tag": "t", "body": {"size": 3}});
    let headers = serde_json::Map::from_iter([("etag".to_owned(), json!("v1"))]);
    let next = |status| -> Value {
        let calls = create.next_calls(&arguments, status, &headers, &json!({"id": 7}));
        calls.into_iter().map(|call| (call.tool, call.arguments)).collect()
    };
    assert_eq!(
        next(201),
        json!({
            "shop_get_order": {"path_id": "7", "note": "POST t v1 for $5"},
            "shop_put_orders_id": {
                "body": {"was": 3, "at": "https://shop.test/orders?%24tag=t", "fixed": 1},
            },
        })
    );
    assert_eq!([next(204), next(404)], [json!({}), json!({})]);
    assert_eq!(get.next_calls(&json!({}), 200, &headers, &json!({"id": 7})), []);
}
