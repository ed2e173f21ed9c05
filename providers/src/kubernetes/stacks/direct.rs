//! Charts where no Helm controller runs: `helm` on this machine makes the releases, through our own connection.

use std::collections::BTreeMap;
use std::time::Duration;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::plan::{Action, Blocked, Plan, StackStep};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::stacks::{Chart, ObjectId};

use super::release::{BEGUN_AT, Revision};
use super::{Deployer, Work};
use crate::kubernetes::objects::Resource;

impl Work<'_> {
    pub async fn release(&self, chart: &Chart) -> Result<(), Failure> {
        let (objects, Deployer { helm, gateway, .. }) = (self.kubernetes.objects(), self.deployer);
        let prepared = helm.prepare(chart).await?;
        let namespace = chart.release.as_ref().map_or("", |release| &release.namespace);
        // An apply that was killed leaves a revision pending, and Helm then refuses every upgrade. We hold the lock.
        let mut revisions = Revision::all(&objects, self.name, namespace).await?;
        if let Some(abandoned) = revisions.first().filter(|latest| latest.is_pending() && latest.is_begun_by_us()) {
            abandoned.forget(&objects).await?;
            revisions.remove(0);
        }
        let number = revisions.first().and_then(Revision::number).unwrap_or(0) + 1;
        self.step.require_no_interrupt()?;
        (self.step.note)("running helm".into());
        let gateway = gateway.open().await?;
        let outcome = helm.upgrade(&prepared, &format!("{BEGUN_AT}={number}"), &gateway.url, self.stack.timeout).await;
        outcome.map_err(|failure| Failure {
            cause: "Helm failed; nothing was uninstalled, and the next apply tries again".into(),
            remote_log: failure.remote_log.or(Some(failure.cause)),
            ..failure
        })
    }
}

impl Deployer {
    /// Uninstalls the release whose record is among these objects. One that we never upgraded is someone else's.
    pub(super) async fn uninstall(
        &self,
        name: &StackName,
        doomed: &BTreeMap<ObjectId, String>,
        limit: Duration,
    ) -> Result<(), Failure> {
        let objects = self.kubernetes.objects();
        for (id, uid) in doomed.iter().filter(|(id, _)| id.is_chart_record()) {
            let record = objects.get(&Resource::known("v1", "configmaps", true).path_of(id, &[])).await?;
            let record = record.filter(|record| record["metadata"]["uid"] == **uid).unwrap_or_default();
            let Some(namespace) = id.chart_settings(&record)["targetNamespace"].as_str() else { continue };
            if Revision::all(&objects, name, namespace).await?.iter().any(Revision::is_ours) {
                let gateway = self.gateway.open().await?;
                self.helm.uninstall(name.as_str(), namespace, &gateway.url, limit).await?;
            }
        }
        Ok(())
    }

    /// The charts that the plan would need `helm` for, if that is missing or too old.
    pub async fn lacking_helm(&self, plan: &Plan, desired: &Desired) -> Vec<Blocked> {
        let needy = plan.operations.iter().filter_map(|operation| {
            let Action::Stack { name, step } = &operation.action else { return None };
            let needs_helm = match step {
                StackStep::Prune { doomed, .. } => doomed.keys().any(ObjectId::is_chart_record),
                StackStep::Await => desired.stacks.get(name)?.objects.iter().any(|object| object.id.is_chart_record()),
                StackStep::Define(_) | StackStep::Replace(_) | StackStep::Apply(_) => false,
            };
            needs_helm.then_some(name)
        });
        let needy: Vec<_> = needy.collect();
        if needy.is_empty() {
            return Vec::new();
        }
        let Err(failure) = self.helm.require().await else { return Vec::new() };
        let cause = format!("this cluster has no Helm controller, and {failure}");
        needy.into_iter().map(|name| Blocked { node: None, stack: Some(name.clone()), cause: cause.clone() }).collect()
    }
}
