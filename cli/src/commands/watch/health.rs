//! What a watcher tells about itself, in its log and over HTTP.

use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use clusterplan_engine::types::words::printable;
use clusterplan_providers::lock;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper::{Response, StatusCode};
use tokio::net::TcpListener;

use crate::error::Error;
use crate::terminal;

pub fn log(line: &str) {
    terminal::tell(&format!("{:.0} {}", jiff::Timestamp::now(), printable(line)));
}

#[derive(Default, PartialEq)]
pub enum Leadership {
    #[default]
    Starting,
    Leads,
    Follows(String),
    /// The cluster must be made or mended first, and its lock keeps that to one watcher.
    NoElection,
}

impl fmt::Display for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Leadership::Starting => f.write_str("starting"),
            Leadership::Leads => f.write_str("leading"),
            Leadership::Follows(leader) => write!(f, "following {leader}"),
            Leadership::NoElection => f.write_str("acting without an election, because the API does not answer"),
        }
    }
}

#[derive(Default)]
pub struct Health {
    pub leadership: Leadership,
    /// Of the last round.
    pub failure: Option<String>,
}

pub async fn listen(address: Option<SocketAddr>) -> Result<Option<TcpListener>, Error> {
    let Some(address) = address else { return Ok(None) };
    TcpListener::bind(address)
        .await
        .map(Some)
        .map_err(|error| Error::local(format!("cannot listen at {address}: {error}")))
}

/// Never ends. Anyone may ask, so the answer holds no cause.
pub async fn serve(listener: Option<TcpListener>, health: &Mutex<Health>) {
    let Some(listener) = listener else { return std::future::pending().await };
    let answer = |request: hyper::Request<_>| {
        let health = lock(health);
        let body = serde_json::json!({ "healthy": health.failure.is_none(), "leader": health.leadership == Leadership::Leads });
        let mut response = Response::new(format!("{body}\n"));
        *response.status_mut() = match (request.uri().path(), &health.failure) {
            ("/healthz", None) => StatusCode::OK,
            ("/healthz", Some(_)) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::NOT_FOUND,
        };
        std::future::ready(Ok::<_, Infallible>(response))
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < 32 => connections.extend(accepted.ok().map(|(stream, _)| {
                let (stream, service) = (hyper_util::rt::TokioIo::new(stream), hyper::service::service_fn(answer));
                let exchange = hyper::server::conn::http1::Builder::new().keep_alive(false).serve_connection(stream, service);
                tokio::time::timeout(Duration::from_secs(5), exchange)
            })),
            Some(_) = connections.next() => {}
        }
    }
}
