//! A Kubernetes client that turns to the next server when one fails. Every request that we send is
//! safe to repeat.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use kube::client::Body;
use tokio::time::Instant;

use crate::transport::tunnel::HttpClient;
use crate::util::{ClusterLock, lock};

const ATTEMPT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 256 << 20;
type Error = Box<dyn std::error::Error + Send + Sync>;

pub trait Servers: Send + Sync + 'static {
    /// Where the API listens, as each server sees it.
    fn url(&self) -> &'static str;

    /// Best first.
    fn clients(&self) -> Vec<(usize, HttpClient)>;

    /// Tells that the client with this number failed.
    fn demote(&self, number: usize);
}

/// Servers, each under a number that is never used again. The one that failed last is last.
pub struct ServerList<S> {
    servers: Mutex<Vec<(usize, S)>>,
    added: AtomicUsize,
}

impl<S> Default for ServerList<S> {
    fn default() -> Self {
        ServerList { servers: Mutex::default(), added: AtomicUsize::new(0) }
    }
}

impl<S: Clone> ServerList<S> {
    pub fn add(&self, server: S) {
        lock(&self.servers).push((self.added.fetch_add(1, Ordering::Relaxed), server));
    }

    pub fn retain(&self, stays: impl Fn(&S) -> bool) {
        lock(&self.servers).retain(|(_, server)| stays(server));
    }

    pub fn numbered(&self) -> Vec<(usize, S)> {
        lock(&self.servers).clone()
    }

    pub fn all(&self) -> Vec<S> {
        self.numbered().into_iter().map(|(_, server)| server).collect()
    }

    pub fn put_last(&self, is_last: impl Fn(&S) -> bool) {
        lock(&self.servers).sort_by_key(|(_, server)| is_last(server));
    }

    pub fn demote(&self, failed: usize) {
        lock(&self.servers).sort_by_key(|(number, _)| *number == failed);
    }
}

/// Keeps trying all servers until `patience` is over. It writes only under the cluster's lock, if that was taken.
pub fn client<S: Servers>(servers: Arc<S>, cluster_lock: Arc<dyn ClusterLock>, patience: Duration) -> kube::Client {
    let service = tower::service_fn(move |request: Request<Body>| {
        send(Arc::clone(&servers), Arc::clone(&cluster_lock), request, patience)
    });
    kube::Client::new(service, "default")
}

async fn send<S: Servers>(
    servers: Arc<S>,
    cluster_lock: Arc<dyn ClusterLock>,
    request: Request<Body>,
    patience: Duration,
) -> Result<Response<Full<Bytes>>, Error> {
    let (mut head, body) = request.into_parts();
    head.uri = format!("{}{}", servers.url(), head.uri).parse()?;
    let request = Request::from_parts(head, Full::new(body.collect_bytes().await?));
    let deadline = Instant::now() + patience;
    let mut cause = String::from("no server is known");
    loop {
        for (number, client) in servers.clients() {
            if request.method() != http::Method::GET {
                cluster_lock.ensure().await?;
            }
            cause = match tokio::time::timeout(ATTEMPT, attempt(&client, request.clone())).await {
                Ok(Ok(response)) if !is_unwell(&response) => return Ok(response.map(Full::new)),
                Ok(Ok(response)) => format!("the API answers {}", response.status()),
                Ok(Err(error)) => crate::util::explain(error.source().unwrap_or(error.as_ref())),
                Err(_) => "the API does not answer".into(),
            };
            tracing::debug!(method = %request.method(), path = request.uri().path(), cause, "request failed");
            servers.demote(number);
        }
        if Instant::now() >= deadline {
            return Err(cause.into());
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn attempt(client: &HttpClient, request: Request<Full<Bytes>>) -> Result<Response<Bytes>, Error> {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let (head, body) = client.request(request).await?.into_parts();
    tracing::trace!(%method, path = uri.path(), status = head.status.as_u16(), "request answered");
    Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
}

/// Whether the server is at fault, and not the request. A 429 for an eviction is a real answer.
fn is_unwell(response: &Response<Bytes>) -> bool {
    let says = |words: &[&str]| {
        let body = String::from_utf8_lossy(response.body());
        words.iter().any(|word| body.contains(word))
    };
    match response.status() {
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => true,
        // A healthy server says these for an aggregated API that is down.
        StatusCode::SERVICE_UNAVAILABLE => {
            response.body().trim_ascii() != b"service unavailable" && !says(&["error trying to reach service"])
        }
        StatusCode::INTERNAL_SERVER_ERROR => !says(&["PodDisruptionBudget", "webhook", "typed patch", "typed live"]),
        StatusCode::TOO_MANY_REQUESTS => !says(&["disruption budget", "DisruptionBudget"]),
        _ => false,
    }
}
