//! What `watch` looks at, and what it tells about itself.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use clusterplan_providers::lock;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper::{Response, StatusCode};
use tokio::net::TcpListener;

use crate::error::Error;
use crate::inputs::Inputs;
use crate::project::Project;

/// An editor, or `git pull`, writes several times.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// The files and folders that the cluster file leads to.
pub struct Files {
    paths: BTreeSet<PathBuf>,
    stamps: Vec<Option<(SystemTime, u64)>>,
    changed_at: Option<Instant>,
}

fn stamps(paths: &BTreeSet<PathBuf>) -> Vec<Option<(SystemTime, u64)>> {
    paths
        .iter()
        .map(|path| path.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len()))).ok())
        .collect()
}

impl Files {
    pub fn of(project: &Project) -> Self {
        let paths = Inputs::of(project, &project.folder).paths.iter().map(|path| project.folder.locate(path)).collect();
        Files { stamps: stamps(&paths), paths, changed_at: None }
    }

    pub fn have_changed_and_settled(&mut self) -> bool {
        let now = stamps(&self.paths);
        if now != self.stamps {
            (self.stamps, self.changed_at) = (now, Some(Instant::now()));
        }
        self.changed_at.is_some_and(|time| time.elapsed() >= SETTLING_TIME)
    }

    pub fn are_at_rest(&self) -> bool {
        self.changed_at.is_none()
    }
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
        .map_err(|error| Error::plain(format!("cannot listen at {address}: {error}")))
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
