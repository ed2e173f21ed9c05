//! Choosing one of several processes, through a Lease.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clusterplan_engine::types::failure::Failure;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Api, ObjectMeta, PostParams};

use super::{Kubernetes, failure, has_code};

const DURATION: Duration = Duration::from_secs(15);

pub struct Candidate {
    identity: String,
    namespace: String,
    name: String,
    pub(super) labels: BTreeMap<String, String>,
    /// The Lease's version, and since when it has been that. Only our own clock is trusted.
    seen: Option<(Option<String>, Instant)>,
    versions_seen: u32,
}

impl Candidate {
    pub fn watcher(identity: String) -> Self {
        Candidate::for_lease("kube-system", "clusterplan-watch", identity)
    }

    pub(super) fn for_lease(namespace: &str, name: &str, identity: String) -> Self {
        Candidate {
            identity,
            namespace: namespace.into(),
            name: name.into(),
            labels: BTreeMap::new(),
            seen: None,
            versions_seen: 0,
        }
    }

    pub(super) fn has_seen_renewal(&self) -> bool {
        self.versions_seen > 1
    }

    /// Takes or renews the Lease if it may, or gives it up. Returns the holder, if that is another.
    pub(super) async fn campaign(&mut self, client: &kube::Client, resigns: bool) -> Result<Option<String>, Failure> {
        let leases = Api::namespaced(client.clone(), &self.namespace);
        let lease = self.read(&leases).await?;
        let version = &lease.metadata.resource_version;
        let unchanged = self.seen.take().filter(|(seen, _)| seen == version);
        self.versions_seen = self.versions_seen.saturating_add(unchanged.is_none().into());
        let has_lapsed =
            self.seen.insert(unchanged.unwrap_or((version.clone(), Instant::now()))).1.elapsed() > DURATION;
        match holder(&lease).filter(|holder| *holder != self.identity) {
            Some(other) if resigns || !has_lapsed => Ok(Some(other.to_owned())),
            _ => Ok((!self.write(&leases, lease, resigns).await?).then(|| "another run".into())),
        }
    }

    /// Unlike a campaign, it takes no Lease back that another has had in between.
    pub(super) async fn renew(&self, client: &kube::Client) -> Result<Option<String>, Failure> {
        let leases = Api::namespaced(client.clone(), &self.namespace);
        let lease = self.read(&leases).await?;
        if holder(&lease) != Some(&self.identity) {
            return Ok(Some(holder(&lease).unwrap_or("another run").to_owned()));
        }
        self.write(&leases, lease, false).await?.then_some(None).ok_or_else(|| Failure::new("the Lease has changed"))
    }

    async fn read(&self, leases: &Api<Lease>) -> Result<Lease, Failure> {
        let found = leases.get_opt(&self.name).await.map_err(failure(&format!("read the Lease {}", self.name)))?;
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        Ok(found.unwrap_or(Lease { metadata, spec: None }))
    }

    /// False if another wrote first.
    async fn write(&self, leases: &Api<Lease>, mut lease: Lease, resigns: bool) -> Result<bool, Failure> {
        lease.labels_mut().extend(self.labels.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(if resigns { String::new() } else { self.identity.clone() }),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        });
        let written = match lease.metadata.resource_version {
            None => leases.create(&PostParams::default(), &lease).await,
            Some(_) => leases.replace(&self.name, &PostParams::default(), &lease).await,
        };
        match written {
            Err(error) if has_code(&error, 409) => Ok(false),
            written => written.map(|_| true).map_err(failure(&format!("write the Lease {}", self.name))),
        }
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Kubernetes {
    /// Returns the leading watcher, if that is another.
    pub async fn campaign(&self, candidate: &mut Candidate, resigns: bool) -> Result<Option<String>, Failure> {
        candidate.campaign(&self.client, resigns).await
    }
}
