//! Helm's record of a release, and what it says of a Job's work.
//!
//! A Job's own end proves nothing: from helm-controller 0.16.20
//! and 0.17.0 on, it exits with 0 whenever the release is not at the revision that it expects, as after its own failure.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::stacks::ObjectId;
use serde_json::Value;

use crate::kubernetes::objects::{Objects, Resource};

/// The label of a release that has the number of the last revision that we began.
pub const BEGUN_AT: &str = "clusterplan/revision";
const HASH_LABEL: &str = "helmcharts.helm.cattle.io/configHash";
const MAX_RECORD_BYTES: u64 = 64 << 20;

/// One revision of a release, as the Secret in which Helm keeps it.
pub struct Revision(pub Value);

fn secrets() -> Resource {
    Resource::known("v1", "secrets", true)
}

impl Revision {
    /// The latest first.
    pub async fn all(objects: &Objects, name: &StackName, namespace: &str) -> Result<Vec<Revision>, Failure> {
        Revision::list(objects, namespace, &format!("owner=helm,name={name}")).await
    }

    pub async fn deployed(objects: &Objects, name: &StackName, namespace: &str) -> Result<Option<Revision>, Failure> {
        Ok(Revision::list(objects, namespace, &format!("owner=helm,name={name},status=deployed"))
            .await?
            .into_iter()
            .next())
    }

    /// Of every release, in every namespace.
    pub async fn deployed_anywhere(objects: &Objects) -> Result<Vec<Revision>, Failure> {
        Ok(objects.list(&secrets(), None, "owner=helm,status=deployed").await?.into_iter().map(Revision).collect())
    }

    async fn list(objects: &Objects, namespace: &str, labels: &str) -> Result<Vec<Revision>, Failure> {
        let mut revisions: Vec<_> =
            objects.list(&secrets(), Some(namespace), labels).await?.into_iter().map(Revision).collect();
        revisions.sort_by_key(|revision| std::cmp::Reverse(revision.number()));
        Ok(revisions)
    }

    /// Deletes Helm's record of it, so that the revision before it counts.
    pub async fn forget(&self, objects: &Objects) -> Result<(), Failure> {
        let text = |key: &str| self.0["metadata"][key].as_str().map(str::to_owned);
        let id = ObjectId {
            group: String::new(),
            kind: "Secret".into(),
            namespace: text("namespace"),
            name: text("name").unwrap_or_default(),
        };
        objects.delete(&secrets(), &id, &text("uid").unwrap_or_default()).await
    }

    /// Whether we ran `helm` for it, or for an earlier revision: an upgrade keeps the labels.
    pub fn is_ours(&self) -> bool {
        self.label(BEGUN_AT).is_some()
    }

    pub fn is_begun_by_us(&self) -> bool {
        self.is_ours() && self.label(BEGUN_AT) == self.label("version")
    }

    pub fn is_pending(&self) -> bool {
        self.label("status").is_some_and(|status| status.starts_with("pending"))
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.0["metadata"]["labels"][name].as_str()
    }

    pub fn number(&self) -> Option<u64> {
        self.label("version")?.parse().ok()
    }

    pub fn has_failed(&self) -> bool {
        self.label("status") == Some("failed")
    }

    /// Whether it is deployed, and is the work of this Job as far as the Job's controller lets that be told.
    pub fn is_deployed_by(&self, job: &Value) -> bool {
        let variable = |name: &str| {
            let variables = job["spec"]["template"]["spec"]["containers"][0]["env"].as_array()?;
            variables.iter().find(|variable| variable["name"] == name)?["value"].as_str()
        };
        self.label("status") == Some("deployed")
            && match (variable("CONFIG_HASH"), variable("EXPECTED_RELEASE_REVISION")) {
                (Some(hash), _) => self.label(HASH_LABEL) == Some(hash),
                (None, Some(expected)) => self.number() > expected.parse().ok(),
                (None, None) => true,
            }
    }

    /// With its chart, its values as `config`, its `manifest` and its `hooks`.
    pub fn content(&self) -> Option<Value> {
        let stored = BASE64_STANDARD.decode(self.0["data"]["release"].as_str()?).ok()?;
        let (packed, mut text) = (BASE64_STANDARD.decode(stored).ok()?, Vec::new());
        flate2::read::GzDecoder::new(&packed[..]).take(MAX_RECORD_BYTES).read_to_end(&mut text).ok()?;
        serde_json::from_slice(&text).ok()
    }

    /// Helm's own words on how it ended.
    pub fn description(&self) -> Option<String> {
        self.content()?["info"]["description"].as_str().map(str::to_owned)
    }
}
