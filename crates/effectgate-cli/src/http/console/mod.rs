//! The console's files. They hold no data, and every request that they make is authenticated.

mod session;
mod throttle;

use std::borrow::Cow;
use std::path::PathBuf;

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use effectgate::Gate;
use http::StatusCode;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use include_dir::{Dir, include_dir};

pub(super) use self::session::login_in;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");

const PAGES: [&str; 12] = [
    "/",
    "/login",
    "/calls/{id}",
    "/plans/{id}",
    "/history",
    "/tools",
    "/tools/{name}",
    "/grants",
    "/runs",
    "/runs/{id}",
    "/schedules",
    "/schedules/{id}",
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) fn routes(gate: Gate) -> Router {
    let add_page = |pages: Router, path: &&str| pages.route(path, get(async || file("index.html")));
    let pages = PAGES.iter().fold(Router::new(), add_page);
    pages
        .route("/console/{name}", get(async |Path(name): Path<String>| file(&name)))
        .merge(session::routes(gate))
}

fn file(name: &str) -> Response {
    let media_type = match name.rsplit('.').next() {
        Some("html") => Some("text/html; charset=utf-8"),
        Some("js") => Some("text/javascript; charset=utf-8"),
        Some("css") => Some("text/css; charset=utf-8"),
        Some("svg") => Some("image/svg+xml"),
        _ => None,
    };
    let Some((media_type, contents)) = media_type.zip(contents(name)) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, contents).into_response()
}

/// A debug build takes them from `EFFECTGATE_CONSOLE_DIR` if that is set, so that an edit needs no rebuild.
fn contents(name: &str) -> Option<Cow<'static, [u8]>> {
    let may_override = cfg!(debug_assertions) && !name.contains(['/', '\\']);
    match std::env::var_os("EFFECTGATE_CONSOLE_DIR").filter(|_| may_override) {
        Some(folder) => std::fs::read(PathBuf::from(folder).join(name)).ok().map(Cow::Owned),
        None => FILES.get_file(name).map(|file| file.contents().into()),
    }
}
