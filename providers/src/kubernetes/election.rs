//! Choosing one of several processes, through a Lease.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clusterplan_engine::types::failure::Failure;
use http::Method;
use serde_json::{Value, json};

use super::objects::Objects;
use super::{Kubernetes, failure, has_code};

const DURATION: Duration = Duration::from_secs(15);

pub struct Candidate {
    identity: String,
    collection: String,
    name: String,
    pub(super) labels: BTreeMap<String, String>,
    /// The Lease's version, and since when it has been that. Only our own clock is trusted.
    seen: Option<(Value, Instant)>,
    versions_seen: u32,
}

impl Candidate {
    pub fn watcher(identity: String) -> Self {
        Candidate::for_lease("kube-system", "clusterplan-watch", identity)
    }

    pub(super) fn for_lease(namespace: &str, name: &str, identity: String) -> Self {
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        Candidate { identity, collection, name: name.into(), labels: BTreeMap::new(), seen: None, versions_seen: 0 }
    }

    pub(super) fn has_seen_renewal(&self) -> bool {
        self.versions_seen > 1
    }

    /// Takes or renews the Lease if it may, or gives it up. Returns the holder, if that is another.
    pub(super) async fn campaign(&mut self, client: &kube::Client, resigns: bool) -> Result<Option<String>, Failure> {
        let objects = Objects::new(client.clone());
        let lease = self.read(&objects).await?;
        let version = &lease["metadata"]["resourceVersion"];
        let unchanged = self.seen.take().filter(|(seen, _)| seen == version);
        self.versions_seen = self.versions_seen.saturating_add(unchanged.is_none().into());
        let has_lapsed =
            self.seen.insert(unchanged.unwrap_or((version.clone(), Instant::now()))).1.elapsed() > DURATION;
        match holder(&lease).filter(|holder| *holder != self.identity) {
            Some(other) if resigns || !has_lapsed => Ok(Some(other.to_owned())),
            _ => Ok((!self.write(&objects, lease, resigns).await?).then(|| "another run".into())),
        }
    }

    /// Unlike a campaign, it takes no Lease back that another has had in between.
    pub(super) async fn renew(&self, client: &kube::Client) -> Result<Option<String>, Failure> {
        let objects = Objects::new(client.clone());
        let lease = self.read(&objects).await?;
        if holder(&lease) != Some(&self.identity) {
            return Ok(Some(holder(&lease).unwrap_or("another run").to_owned()));
        }
        self.write(&objects, lease, false).await?.then_some(None).ok_or_else(|| Failure::new("the Lease has changed"))
    }

    async fn read(&self, objects: &Objects) -> Result<Value, Failure> {
        let new = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": self.name } });
        Ok(objects.get(&format!("{}/{}", self.collection, self.name)).await?.unwrap_or(new))
    }

    /// False if another wrote first.
    async fn write(&self, objects: &Objects, mut lease: Value, resigns: bool) -> Result<bool, Failure> {
        let (method, path) = match lease["metadata"]["resourceVersion"].is_null() {
            true => (Method::POST, self.collection.clone()),
            false => (Method::PUT, format!("{}/{}", self.collection, self.name)),
        };
        for (key, value) in &self.labels {
            lease["metadata"]["labels"][key] = value.as_str().into();
        }
        lease["spec"] = json!({
            "holderIdentity": if resigns { "" } else { &self.identity },
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        match objects.send(method, &path, Some(&lease)).await {
            Err(error) if has_code(&error, 409) => Ok(false),
            written => written.map(|_| true).map_err(failure(&format!("write the Lease {}", self.name))),
        }
    }
}

fn holder(lease: &Value) -> Option<&str> {
    lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
}

impl Kubernetes {
    /// Returns the leading watcher, if that is another.
    pub async fn campaign(&self, candidate: &mut Candidate, resigns: bool) -> Result<Option<String>, Failure> {
        candidate.campaign(&self.client, resigns).await
    }
}
