//! Bare metal, through Metal3's BareMetalHosts in a management cluster.

mod api;
mod host;
mod settings;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec};
use serde_json::{Value, json};

use self::api::Hosts;
use self::host::{ANSWERED, BareMetalHost};
use self::settings::Settings;
use super::provider::{Listed, Order, Provider, ProviderSession};
use crate::kubernetes::management::Management;

/// Of a write that keeps meeting the operator's own.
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

/// The host that the order would get. A selector leaves those that the file names.
fn choose<'a>(hosts: &'a [BareMetalHost], order: &Order<'_>, desired: &Desired) -> Result<&'a BareMetalHost, Failure> {
    let settings = Settings::of(order.settings);
    if let Some(name) = &settings.host {
        let host = hosts.iter().find(|host| host.name() == name);
        let host = host.ok_or_else(|| format!("the management cluster's namespace has no BareMetalHost {name}"))?;
        return host.objection().map_or(Ok(host), |cause| Err(cause.into()));
    }
    let named: Vec<_> =
        desired.nodes.values().filter_map(|node| node.machine_spec.as_ref()?.settings.get("host")).collect();
    let fitting = || hosts.iter().filter(|host| host.fits(&settings, order) && !named.contains(&&json!(host.name())));
    let free = fitting().filter(|host| host.objection().is_none()).min_by_key(|host| !host.is_available());
    free.ok_or_else(|| {
        let error = fitting().find_map(BareMetalHost::error).map(|error| format!("; {error}")).unwrap_or_default();
        format!("none of the {} hosts that fit `metal3.selector` is free{error}", fitting().count()).into()
    })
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
            let host = choose(&hosts, order, desired).map_err(Failure::new)?;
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
        let mut hosts = Hosts::of(management(at)?).list().await?;
        let mut judge = |order: &Order<'_>| {
            if let Some(ours) = hosts.iter_mut().find(|host| host.is(&at.cluster, order.name)) {
                if !deleted.contains(&order.name) {
                    return None;
                }
                // A replacement gives up its host first. No other removal is sure to.
                (ours.0["spec"], ours.0["status"]) = (json!({}), json!({}));
            }
            let chosen = match choose(&hosts, order, desired) {
                Ok(host) => host.name().to_owned(),
                Err(failure) => return Some(failure.cause),
            };
            let host = hosts.iter_mut().find(|host| host.name() == chosen)?;
            host.0["spec"] = host.claim(&at.cluster, order)["spec"].take();
            None
        };
        Ok(orders.iter().map(&mut judge).collect())
    }

    async fn create(&self, at: &ProviderSession, order: &Order<'_>, step: &Step<'_>) -> Result<(), Failure> {
        let (management, secret) = (management(at)?, secret_name(order.name));
        let (api, host) = (Hosts::of(management), self.claim(at, order, step.desired).await?);
        if host.image().is_empty() {
            api.follow(&host, "available", step, BareMetalHost::is_available).await?;
        }
        if host.image().is_empty() || host.state() != "provisioned" {
            management.write_secret(&secret, "userData", order.boot_data.unwrap_or_default()).await?;
        }
        let image = Settings::of(order.settings).image();
        let deploy = |host: &BareMetalHost| {
            let user_data = json!({ "name": secret, "namespace": management.namespace });
            // Another URL would wipe the host, which only a planned replacement may do.
            let is_ours_to_set =
                host.image().is_empty() || (image["url"] == host.image() && host.state() != "provisioned");
            match is_ours_to_set && host.0["spec"]["image"] != image {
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
        let wipe = json!({ "spec": { "image": null, "userData": null, "online": false } });
        let host = amend(at, name, |host| {
            (!host.image().is_empty() || host.0["spec"]["online"] == true).then(|| wipe.clone())
        })
        .await?;
        // One that never got an image may be stuck before it is available.
        let is_wiped = |host: &BareMetalHost| {
            host.text("/status/provisioning/image/url").is_empty()
                && match host.state() {
                    "provisioning" | "provisioned" | "deprovisioning" => false,
                    _ => !host.is_available() || !host.is_on(),
                }
        };
        Hosts::of(management).follow(&host, "wiped and off", step, is_wiped).await?;
        // The claim goes last, so that a run that is cut short still finds the rest.
        management.delete_secret(&secret_name(name)).await?;
        amend(at, name, |_| Some(BareMetalHost::release())).await.map(drop)
    }
}

fn power_on(host: &BareMetalHost) -> Option<Value> {
    (host.0["spec"]["online"] != true).then(|| json!({ "spec": { "online": true } }))
}
