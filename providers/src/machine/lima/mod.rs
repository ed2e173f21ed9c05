//! Lima VMs, on this machine or on another over SSH.

mod settings;

use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::{ProviderContext, SettingError};
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, MachineSpec, State};
use serde_json::Value;

use self::settings::{ID, OWNER, Settings, Written, mark};
use super::provider::{Listed, Order, Provider, ProviderSession};
use crate::linux::{Report, Script};
use crate::transport::ssh::{Guest, GuestKey, HostKeyRule};

/// Long enough to download an image.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Lima {
    /// Lima's first creations race to make its key, and all of them share an image's download.
    creating: tokio::sync::Mutex<()>,
}

fn script(time_limit: Duration) -> Script {
    Script::with_prelude(include_str!("limactl.sh"), time_limit)
}

fn script_for(at: &ProviderSession, order: &Order<'_>) -> Result<Script, Failure> {
    let settings: Settings = serde_json::from_value(order.settings.clone().into())
        .map_err(|_| Failure::new(format!("the settings noted in the VM {} are damaged; delete it", order.name)))?;
    let id = crate::local::random(16)?;
    Ok(script(TIME_LIMIT)
        .unattended()
        .set("name", order.name)
        .set("file", settings.instance_file(at, order.name, order.role, &id).to_string())
        .set("network", order.settings.get("network").and_then(Value::as_str).unwrap_or_default())
        .set("edit", settings.edit())
        .set("autostart", if settings.autostart { "enable" } else { "disable" }))
}

async fn run(at: &ProviderSession, script: Script) -> Result<String, Failure> {
    at.run_as_user("limactl", script).await
}

fn listed(instance: &Value, key: &str, at: &ProviderSession) -> Option<Listed> {
    let name = instance["name"].as_str()?;
    let state = match instance["status"].as_str() {
        _ if instance["param"][OWNER] != mark(&at.cluster, name) => State::Foreign,
        Some("Running") => State::Running,
        _ => State::Stopped,
    };
    let port = |number: &Value| u16::try_from(number.as_u64()?).ok();
    let login = || {
        let user = instance["config"]["user"]["name"].as_str()?.parse().ok();
        let destination =
            Destination { host: "127.0.0.1".parse().ok()?, user, port: Some(port(&instance["sshLocalPort"])?) };
        // Each start makes new host keys. The port is on the loopback of a host that has been checked.
        let guest = Guest {
            through: at.host.as_ref().map(|(host, _)| host.clone()),
            key: Some(GuestKey::Text(key.into())),
            host_key: HostKeyRule::Any,
        };
        Some((destination, guest))
    };
    let mut forwards = instance["config"]["portForwards"].as_array().into_iter().flatten();
    Some(Listed {
        name: name.to_owned(),
        id: instance["param"][ID].as_str().map(str::to_owned),
        state,
        settings: Settings::of_instance(instance),
        login: login().filter(|_| state == State::Running),
        address: None,
        disks: Vec::new(),
        hidden_by: None,
        detail: Default::default(),
        api_port: forwards
            .find(|forward| forward["guestPort"] == at.api_port)
            .and_then(|forward| port(&forward["hostPort"])),
    })
}

impl Lima {
    /// The VM as it is now. One that is not ours is an error.
    async fn find(&self, at: &ProviderSession, name: &str) -> Result<Option<Listed>, Failure> {
        match self.observe(at).await?.into_iter().find(|listed| listed.name == name) {
            Some(found) if found.state == State::Foreign => {
                Err(Failure::new(format!("the VM {name} lacks this cluster's mark, so it is not touched")))
            }
            found => Ok(found),
        }
    }

    async fn converge(&self, at: &ProviderSession, order: &Order<'_>, may_create: bool) -> Result<(), Failure> {
        let steps = match self.find(at, order.name).await? {
            None if may_create => {
                let _turn = self.creating.lock().await;
                run(at, script_for(at, order)?.then("create_vm")).await?;
                "start_vm"
            }
            None => return Err(Failure::new(format!("the VM {} is gone; plan again", order.name))),
            Some(found) if found.settings != *order.settings => "preflight_autostart; stop_vm; edit_vm; start_vm",
            Some(found) if found.state == State::Stopped => "stop_vm; start_vm",
            Some(_) => return Ok(()),
        };
        run(at, script_for(at, order)?.then(steps)).await?;
        match self.find(at, order.name).await? {
            Some(found) if found.settings == *order.settings => Ok(()),
            _ => Err(Failure::new(
                "Lima gave the VM other sizes than were asked for; look at ~/.lima/_config/override.yaml",
            )),
        }
    }
}

#[async_trait]
impl Provider for Lima {
    fn schema(&self) -> Option<Value> {
        Some(super::provider::schema_of::<Written>())
    }

    fn machine_spec(
        &self,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>> {
        serde_json::from_value::<Written>(settings.into()).unwrap_or_default().machine_spec(context)
    }

    async fn observe(&self, at: &ProviderSession) -> Result<Vec<Listed>, Failure> {
        let text = run(at, script(Duration::from_secs(60)).then("list_vms")).await?;
        let report = Report::parse(&text);
        let key = report.file("key").unwrap_or_default();
        let instances = report.all("vm").iter().map(|line| listed(&serde_json::from_str(line).ok()?, &key, at));
        instances
            .collect::<Option<_>>()
            .ok_or_else(|| Failure::new("`limactl list --json` printed something else than instances"))
    }

    async fn preflight_deletion(&self, at: &ProviderSession, name: &str) -> Result<(), Failure> {
        run(at, script(Duration::from_secs(60)).set("name", name).then("preflight_deletion")).await.map(drop)
    }

    async fn preflight_replacement(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        run(at, script_for(at, order)?.then("preflight_replacement")).await.map(drop)
    }

    async fn create(&self, at: &ProviderSession, order: &Order<'_>, _: &Step<'_>) -> Result<(), Failure> {
        self.converge(at, order, true).await
    }

    async fn update(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        self.converge(at, order, false).await
    }

    async fn delete(&self, at: &ProviderSession, name: &str, step: &Step<'_>) -> Result<(), Failure> {
        if self.find(at, name).await?.is_none() {
            return Ok(());
        }
        let printed = run(at, script(TIME_LIMIT).set("name", name).then("delete_vm")).await?;
        if Report::parse(&printed).one("boot-service").is_some() {
            let service = format!("io.lima-vm.daemon.{name}");
            (step.note)(format!(
                "its boot service stays, and makes a default VM of that name if there is none; as root, run \
                 `launchctl bootout system/{service}; rm /Library/LaunchDaemons/{service}.plist` there"
            ));
        }
        Ok(())
    }
}
