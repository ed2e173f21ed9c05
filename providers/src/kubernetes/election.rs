//! Choosing one of several watchers, through a Lease.

use std::time::{Duration, Instant};

use clusterplan_engine::world::Failure;
use http::Method;
use serde_json::{Value, json};

use super::{Kubernetes, failure, has_code};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "clusterplan-watch";
const DURATION: Duration = Duration::from_secs(15);

pub struct Candidate {
    identity: String,
    /// The Lease's version, and since when it has been that. Only our own clock is trusted.
    seen: Option<(Value, Instant)>,
}

impl Candidate {
    pub fn new(identity: String) -> Self {
        Candidate { identity, seen: None }
    }
}

impl Kubernetes {
    /// Takes or renews the Lease if it may, or gives it up. Returns the holder, if that is another.
    pub async fn campaign(&self, candidate: &mut Candidate, resigns: bool) -> Result<Option<String>, Failure> {
        let (objects, path) = (self.objects(), format!("{LEASES}/{NAME}"));
        let existing = objects.get(&path).await?;
        let (method, path) = if existing.is_some() { (Method::PUT, path) } else { (Method::POST, LEASES.into()) };
        let mut lease = existing.unwrap_or(
            json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": NAME } }),
        );

        let version = &lease["metadata"]["resourceVersion"];
        let seen =
            candidate.seen.take().filter(|(seen, _)| seen == version).unwrap_or((version.clone(), Instant::now()));
        let has_lapsed = candidate.seen.insert(seen).1.elapsed() > DURATION;
        let other = lease["spec"]["holderIdentity"].as_str().filter(|it| !it.is_empty() && *it != candidate.identity);
        if other.is_some() && (resigns || !has_lapsed) {
            return Ok(other.map(str::to_owned));
        }
        lease["spec"] = json!({
            "holderIdentity": if resigns { "" } else { &candidate.identity },
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        match objects.send(method, &path, Some(&lease)).await {
            Err(error) if has_code(&error, 409) => Ok(Some("another watcher".into())),
            written => written.map(|_| None).map_err(failure("write the watchers' Lease")),
        }
    }
}
