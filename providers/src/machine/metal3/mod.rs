//! Bare metal, through Metal3's BareMetalHosts in a management cluster.

mod api;
mod choice;
mod disks;
mod host;
mod listing;
mod settings;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use self::api::Hosts;
use self::host::{ANSWERED, BareMetalHost, UNHEALTHY, labels, node_of};
use self::settings::Settings;
use super::provider::{Listed, Order, Provider, ProviderSession, SiteNotes};
use crate::kubernetes::management::{Management, NODE_LABEL};

/// For a write that keeps meeting the operator's own.
const MAX_ATTEMPTS: usize = 50;

#[derive(Default)]
pub struct Metal3 {
    /// Our own nodes would only race each other for the first free host.
    claiming: tokio::sync::Mutex<()>,
}

fn management(at: &ProviderSession) -> Result<&Management, Failure> {
    at.management.as_deref().ok_or_else(|| Failure::new("Metal3 needs a [management] cluster"))
}

fn secret_name(machine: &str) -> String {
    format!("{machine}-user-data")
}

async fn find(at: &ProviderSession, name: &str) -> Result<Option<BareMetalHost>, Failure> {
    Ok(Hosts::of(management(at)?).list().await?.into_iter().find(|host| host.is(&at.cluster, name)))
}

/// Applies the patch that `change` makes, if any, for as long as the host is this machine. Returns the host as it was.
async fn amend(
    at: &ProviderSession,
    name: &str,
    change: impl Fn(&BareMetalHost) -> Option<Value>,
) -> Result<BareMetalHost, Failure> {
    for _ in 0..MAX_ATTEMPTS {
        let host = find(at, name)
            .await?
            .ok_or_else(|| Failure::new(format!("no host is claimed for {name} any more; plan again")))?;
        let Some(patch) = change(&host) else { return Ok(host) };
        if Hosts::of(management(at)?).patch(&host, patch).await? {
            return Ok(host);
        }
    }
    Err(Failure::new("the host keeps being changed by someone else"))
}

/// The Secret that a host boots from goes when the host does.
fn user_data(management: &Management, host: &BareMetalHost, machine: &str) -> ObjectMeta {
    let owner = OwnerReference {
        api_version: "metal3.io/v1alpha1".into(),
        kind: "BareMetalHost".into(),
        name: host.name().into(),
        uid: host.text("/metadata/uid").into(),
        ..OwnerReference::default()
    };
    let metadata = management.metadata(&secret_name(machine), Some(node_of(&management.cluster, machine)));
    ObjectMeta { owner_references: Some(vec![owner]), ..metadata }
}

/// A host that never got an image may be stuck before it is available.
fn is_wiped(host: &BareMetalHost) -> bool {
    host.text("/status/provisioning/image/url").is_empty()
        && match host.state() {
            "provisioning" | "provisioned" | "deprovisioning" => false,
            _ => !host.is_available() || !host.is_on() || host.stays_on(),
        }
}

/// The operator tries for ever to wipe a dead host, while its node could be on another.
fn is_wiped_or_beyond_help(host: &BareMetalHost) -> bool {
    let can_move = host.is_marked_unhealthy() && Settings::of(&host.claimed_with()).host.is_none();
    is_wiped(host) || (can_move && host.state() == "deprovisioning" && host.error().is_some())
}

impl Metal3 {
    /// One write, to the version of the host that was seen to be free, so that two claimants cannot both win.
    async fn claim(
        &self,
        at: &ProviderSession,
        order: &Order<'_>,
        desired: &Desired,
    ) -> Result<BareMetalHost, Failure> {
        let (_turn, api) = (self.claiming.lock().await, Hosts::of(management(at)?));
        for _ in 0..MAX_ATTEMPTS {
            let hosts = api.list().await?;
            if let Some(ours) = hosts.iter().find(|host| host.is(&at.cluster, order.name)) {
                return Ok(ours.clone());
            }
            let host = choice::choose(&hosts, order, desired)?;
            api.patch(host, host.claim(&at.cluster, order)).await?;
        }
        Err(Failure::new("every free host was taken by someone else first"))
    }
}

#[async_trait]
impl Provider for Metal3 {
    fn schema(&self) -> Option<Value> {
        Some(super::provider::schema_of::<Settings>())
    }

    fn machine_spec(&self, settings: MachineSettings, _: ProviderContext) -> Result<MachineSpec, Vec<SettingError>> {
        Settings::of(&settings).machine_spec()
    }

    async fn observe(&self, at: &ProviderSession) -> Result<Vec<Listed>, Failure> {
        Ok(Hosts::of(management(at)?).list().await?.iter().filter_map(|host| host.listed(&at.cluster)).collect())
    }

    async fn shortages(
        &self,
        at: &ProviderSession,
        orders: &[Order<'_>],
        deleted: &[&str],
        desired: &Desired,
    ) -> Result<Vec<Option<String>>, Failure> {
        Ok(choice::shortages(Hosts::of(management(at)?).list().await?, &at.cluster, orders, deleted, desired))
    }

    async fn notes(
        &self,
        at: &ProviderSession,
        orders: &[Order<'_>],
        deleted: &[&str],
        desired: &Desired,
    ) -> Result<SiteNotes, Failure> {
        let hosts = Hosts::of(management(at)?).list().await?;
        let warnings = choice::warnings(&hosts, &at.cluster, deleted, desired);
        Ok(SiteNotes { overwrites: choice::overwrites(hosts, &at.cluster, orders, deleted, desired), warnings })
    }

    async fn label(&self, at: &ProviderSession) -> Result<(), Failure> {
        let management = management(at)?;
        for host in Hosts::of(management).list().await? {
            let Some(machine) = host.machine().filter(|machine| host.is(&at.cluster, machine)) else { continue };
            management.label_secret(user_data(management, &host, machine)).await?;
            if host.0["metadata"]["labels"][NODE_LABEL].is_null() {
                amend(at, machine, |_| Some(json!({ "metadata": { "labels": labels(&at.cluster, machine) } }))).await?;
            }
        }
        Ok(())
    }

    async fn create(&self, at: &ProviderSession, order: &Order<'_>, step: &Step<'_>) -> Result<(), Failure> {
        let (management, secret) = (management(at)?, secret_name(order.name));
        // A remediation that was cut short still holds the host that it gave up.
        if find(at, order.name).await?.is_some_and(|host| host.is_marked_unhealthy()) {
            self.delete(at, order.name, step).await?;
        }
        let (api, host) = (Hosts::of(management), self.claim(at, order, step.desired).await?);
        if host.image().is_empty() {
            api.follow(&host, "available", step, BareMetalHost::is_available).await?;
        }
        if host.image().is_empty() || host.state() != "provisioned" {
            management
                .write_secret(user_data(management, &host, order.name), "userData", order.boot_data.unwrap_or_default())
                .await?;
        }
        let image = Settings::of(order.settings).image();
        let deploy = |host: &BareMetalHost| {
            let user_data = json!({ "name": secret, "namespace": management.namespace });
            // Another URL would wipe the host, which only a planned replacement may do.
            let is_ours_to_set =
                host.image().is_empty() || (image["url"] == host.image() && host.state() != "provisioned");
            // Any change to the image makes the operator count afresh, and no type of checksum means "auto" to it.
            let mut image = image.clone();
            let is_retry = host.has_failed_with(&image);
            if is_retry {
                image["checksumType"] = Value::Null;
            }
            match is_ours_to_set && (is_retry || host.0["spec"]["image"] != image) {
                true => Some(json!({
                    "metadata": { "annotations": { ANSWERED: null } },
                    "spec": { "image": image, "userData": user_data, "online": true },
                })),
                false => power_on(host),
            }
        };
        let host = amend(at, order.name, deploy).await?;
        api.follow(&host, "provisioned", step, |host| host.state() == "provisioned" && host.is_on()).await
    }

    async fn confirm(&self, at: &ProviderSession, name: &str) -> Result<(), Failure> {
        let mark = json!({ "metadata": { "annotations": { ANSWERED: "true" } } });
        amend(at, name, |host| host.annotation(ANSWERED).is_empty().then(|| mark.clone())).await.map(drop)
    }

    async fn update(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        amend(at, order.name, power_on).await.map(drop)
    }

    async fn delete(&self, at: &ProviderSession, name: &str, step: &Step<'_>) -> Result<(), Failure> {
        let management = management(at)?;
        if find(at, name).await?.is_none() {
            return Ok(());
        }
        let wipe = |host: &BareMetalHost| {
            let mut patch = json!({ "spec": { "image": null, "userData": null, "online": host.stays_on() } });
            if choice::is_remedied(name, step.desired) {
                patch["metadata"] = json!({ "annotations": { UNHEALTHY: "true" } });
            }
            (!host.image().is_empty() || host.0["spec"]["online"] != host.stays_on()).then_some(patch)
        };
        let host = amend(at, name, wipe).await?;
        Hosts::of(management).follow(&host, "wiped", step, is_wiped_or_beyond_help).await?;
        // The claim goes last, so that a run that is cut short still finds the rest.
        management.delete_secret(&secret_name(name)).await?;
        amend(at, name, |_| Some(BareMetalHost::release())).await.map(drop)
    }
}

fn power_on(host: &BareMetalHost) -> Option<Value> {
    (host.0["spec"]["online"] != true).then(|| json!({ "spec": { "online": true } }))
}
