//! An OAuth 2 server whose refresh tokens work once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::process::Process;
use super::site::Site;
use super::upstream::{Reply, Upstream};
use super::wait::Latch;

pub(crate) struct Issuer {
    pub(crate) server: Upstream,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    issued: usize,
    is_down: bool,
    stall: Option<Latch>,
}

impl Issuer {
    /// Its first token lives for this many seconds, and all others for an hour.
    pub(crate) fn up(first_lifetime: u64) -> Self {
        let issuer = Self { server: Upstream::up(), state: Arc::default() };
        let state = Arc::clone(&issuer.state);
        issuer.server.script(move |request| {
            let stall = state.lock().stall.clone();
            stall.iter().for_each(Latch::wait);
            let form: HashMap<_, _> = form_urlencoded::parse(&request.bytes).collect();
            let State { issued, is_down, .. } = &mut *state.lock();
            if *is_down {
                return Reply::json(503, json!({"error": "temporarily_unavailable"}));
            }
            if form.get("refresh_token").is_some_and(|it| *it != Self::refresh_token(*issued)) {
                return Reply::json(400, json!({"error": "invalid_grant"}));
            }
            *issued += 1;
            let grant = json!({
                "token_type": "Bearer",
                "access_token": Self::access_token(*issued),
                "refresh_token": Self::refresh_token(*issued),
                "expires_in": if *issued == 1 { first_lifetime } else { 3600 },
            });
            Reply::json(200, grant)
        });
        issuer
    }

    /// They count from 1.
    pub(crate) fn access_token(number: usize) -> String {
        format!("at{number}/Wm4+xK8=pRv2LqZ9")
    }

    pub(crate) fn refresh_token(number: usize) -> String {
        format!("rt{number}/Hc7+uB3=yNe5TdJ6")
    }

    /// A source's `auth`, for the client credentials flow.
    pub(crate) fn for_client(&self) -> Value {
        json!({"oauth2": {"token_url": format!("{}/token", self.server.url()), "client_id": "gate"}})
    }

    /// The same, for the authorization code flow.
    pub(crate) fn for_person(&self) -> Value {
        let mut auth = self.for_client();
        auth["oauth2"]["authorization_url"] = format!("{}/consent", self.server.url()).into();
        auth
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    /// Takes each request, and keeps its answer back until the latch is opened.
    pub(crate) fn stall(&self) -> Latch {
        self.state.lock().stall.insert(Latch::default()).clone()
    }
}

impl Site {
    /// `secret login`, by pasting the address at which a browser would end up. It gives the screen.
    pub(crate) fn log_in(&self, source: &str) -> String {
        let mut login = Process::spawn(&mut self.command(&format!("secret login {source}")));
        let state = login.watch("it gave a URL", |login| {
            Some(login.stderr().split_once("state=")?.1.split_once('&')?.0.to_owned())
        });
        login.write_line(&format!("http://127.0.0.1/callback?code=consented&state={state}"));
        login.finish().exits(0).screen()
    }
}
