//! The demo's shop. Like many real services, it pays a refund as often as it is asked to.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Shop {
    pub(super) address: SocketAddr,
    pub(super) token: String,
    refunds: Mutex<Vec<Value>>,
}

impl Shop {
    pub(super) async fn start() -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|why| io::Error::other(why.to_string()))?;
        let address = listener.local_addr()?;
        let shop =
            Arc::new(Self { address, token: hex::encode(random), refunds: Mutex::default() });

        let serving = Arc::clone(&shop);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let shop = Arc::clone(&serving);
                let service = service_fn(move |request| Arc::clone(&shop).answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(shop)
    }

    /// How many refunds the shop has paid.
    pub(super) fn refunds(&self) -> usize {
        self.refunds.lock().len()
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, BoxError> {
        let (head, body) = request.into_parts();
        let given = head.headers.get(AUTHORIZATION);
        let is_known = given.is_some_and(|value| *value == format!("Bearer {}", self.token));
        let (status, answer) = match (head.method.as_str(), head.uri.path()) {
            _ if !is_known => (401, json!({"error": "who are you?"})),
            // Careless of it to echo the token, but it happens.
            ("GET", "/orders/A-1042") => {
                (200, json!({"item": "teapot", "paid": 4900, "asked_by": self.token}))
            }
            ("GET", "/refunds") => (200, json!(*self.refunds.lock())),
            ("POST", "/refunds") => {
                let refund =
                    serde_json::from_slice(&Limited::new(body, 4096).collect().await?.to_bytes())?;
                self.refunds.lock().push(refund);
                // The money is gone, and an error here closes the connection without a reply.
                return Err("the network failed".into());
            }
            _ => (404, json!({"error": "no such thing"})),
        };
        let head = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
        Ok(head.body(answer.to_string().into())?)
    }
}
