//! A provider that is a program: one process for each call, with JSON on standard input and output.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::Step;
use clusterplan_engine::config::schema::Secret;
use clusterplan_engine::config::{AccessKey, ProviderContext, SettingError};
use clusterplan_engine::types::destination::{Destination, Hostname, User};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::machine::{MachineDetail, MachineSettings, MachineSpec, State};
use clusterplan_engine::types::masking::{HIDDEN, mask};
use clusterplan_engine::types::names::ProviderName;
use clusterplan_engine::types::words::printable;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::provider::{Listed, Order, Provider, ProviderSession};
use crate::transport::ssh::{Guest, GuestKey, HostKeyRule};
use crate::util::process;

const PROTOCOL: u32 = 1;
const TO_DESCRIBE: Duration = Duration::from_secs(10);
const TO_OBSERVE: Duration = Duration::from_secs(60);
const TO_CHANGE: Duration = Duration::from_secs(1800);

pub struct Plugin {
    program: String,
    description: Result<Description, Failure>,
}

#[derive(Deserialize)]
struct Description {
    protocol: u32,
    schema: Option<Value>,
    #[serde(default)]
    replace: Vec<String>,
    #[serde(default)]
    grow: Vec<String>,
    #[serde(default)]
    secrets: Vec<String>,
    #[serde(default)]
    boot_data: bool,
}

#[derive(Deserialize)]
struct Listing {
    machines: Vec<Machine>,
}

#[derive(Deserialize)]
struct Machine {
    name: String,
    id: Option<String>,
    state: Reported,
    settings: MachineSettings,
    ssh: Option<Login>,
    #[serde(default)]
    disks: Vec<String>,
    // An older plugin may use these names for anything.
    #[serde(default)]
    address: Value,
    #[serde(default)]
    fault: Value,
}

/// The protocol has fewer states than the engine.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reported {
    Running,
    Stopped,
    Foreign,
}

#[derive(Deserialize)]
struct Login {
    host: Hostname,
    port: Option<u16>,
    user: Option<User>,
    key: Option<PathBuf>,
    host_key: Option<String>,
}

/// A plugin that fails may quote its request. Every key and token in boot data is a long word.
fn without_boot_data(text: &str, boot_data: &str) -> String {
    let words = boot_data.split(|c: char| c.is_whitespace() || "\"',".contains(c)).filter(|word| word.len() >= 20);
    words.fold(text.to_owned(), |text, word| text.replace(word, HIDDEN))
}

async fn call<Reply: DeserializeOwned>(program: &str, mut request: Value, limit: Duration) -> Result<Reply, Failure> {
    request["protocol"] = PROTOCOL.into();
    let method = request["method"].as_str().unwrap_or_default().to_owned();
    let input = format!("{request}\n");
    let output = match method.as_str() {
        "update" => process::run_unattended(program, &input, limit).await,
        _ => process::run(program, &input, limit).await,
    };
    let mut output = output.map_err(|failure| {
        let cure = if failure.code == ErrorCode::MissingProgram { ", or correct `provider`" } else { "" };
        Failure { cause: format!("{program} {failure}{cure}"), ..failure }
    })?;
    if let Some(boot_data) = request["boot_data"].as_str() {
        output.stdout = without_boot_data(&output.stdout, boot_data);
        output.stderr = without_boot_data(&output.stderr, boot_data);
    }
    let reply: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
    let cause = match reply["error"].as_str() {
        Some(error) => format!("could not {method}: {error:.500}"),
        None if output.status != 0 => {
            format!("failed to {method}, with status {}; -v shows what it printed", output.status)
        }
        None if !reply.is_object() => format!("did not answer `{method}` with one JSON object"),
        None => match serde_json::from_value(reply) {
            Ok(reply) => return Ok(reply),
            Err(error) => format!("gave a malformed answer to `{method}`: {:.200}", error.to_string()),
        },
    };
    tracing::debug!(program, printed = &*mask(&output.stderr), "a plugin has failed");
    Err(Failure { remote_log: output.log(), ..Failure::new(format!("{program} {cause}")) })
}

/// Resolving a cluster file is synchronous, so this one call brings its own runtime.
fn describe(program: &str) -> Result<Description, Failure> {
    let ask = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::new)?;
        runtime.block_on(call::<Description>(program, json!({ "method": "describe" }), TO_DESCRIBE))
    };
    let description =
        std::thread::scope(|scope| scope.spawn(ask).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    match description.protocol {
        PROTOCOL => Ok(description),
        other => {
            Err(Failure::new(format!("{program} speaks protocol {other}, and this clusterplan speaks {PROTOCOL}")))
        }
    }
}

impl Plugin {
    pub fn new(name: &ProviderName, may_run: bool) -> Self {
        let program = format!("clusterplan-provider-{name}");
        Plugin {
            description: if may_run { describe(&program) } else { Err(Failure::new("plugins do not run offline")) },
            program,
        }
    }

    async fn ask<Reply: DeserializeOwned>(
        &self,
        method: &str,
        at: &ProviderSession,
        mut request: Value,
        limit: Duration,
    ) -> Result<Reply, Failure> {
        self.description.as_ref().map_err(Failure::clone)?;
        request["method"] = method.into();
        request["cluster"] = json!(at.cluster);
        request["host"] = json!(at.host.as_ref().map(|(host, _)| host.key()));
        for key in at.access.secrets.keys() {
            request["secrets"][key] = at.secret(key)?.into();
        }
        call(&self.program, request, limit).await
    }

    async fn order(&self, method: &str, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        let mut request =
            json!({ "name": order.name, "role": order.role, "zone": order.zone, "settings": order.settings });
        if let Some(boot_data) = order.boot_data {
            request["boot_data"] = boot_data.into();
        }
        self.ask::<IgnoredAny>(method, at, request, TO_CHANGE).await.map(drop)
    }
}

#[async_trait]
impl Provider for Plugin {
    fn schema(&self) -> Option<Value> {
        let Description { schema, secrets, .. } = self.description.as_ref().ok()?;
        if secrets.is_empty() {
            return schema.clone();
        }
        let open = || json!({ "type": "object", "properties": {}, "additionalProperties": {} });
        let mut schema = schema.clone().filter(|schema| schema["properties"].is_object()).unwrap_or_else(open);
        secrets.iter().for_each(|key| schema["properties"][key] = super::provider::schema_of::<Secret>());
        Some(schema)
    }

    fn access_keys(&self) -> Vec<(String, AccessKey)> {
        let secrets = self.description.iter().flat_map(|description| &description.secrets);
        secrets.map(|key| (key.clone(), AccessKey::Secret)).collect()
    }

    /// A plugin that cannot describe itself cannot observe either, so its machines are unknown.
    fn machine_spec(
        &self,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>> {
        let takes_boot_data = context.boots_from_data;
        if takes_boot_data && self.description.as_ref().is_ok_and(|description| !description.boot_data) {
            let message = format!("{} takes no boot data, so it cannot boot Talos", self.program);
            return Err(vec![SettingError::new("provider", message, "use a plugin whose description has `boot_data`")]);
        }
        let (replace, grow) = self
            .description
            .as_ref()
            .map(|description| (description.replace.clone(), description.grow.clone()))
            .unwrap_or_default();
        Ok(MachineSpec { settings, replace, grow, takes_boot_data, ..MachineSpec::default() })
    }

    async fn observe(&self, at: &ProviderSession) -> Result<Vec<Listed>, Failure> {
        let listing: Listing = self.ask("observe", at, json!({}), TO_OBSERVE).await?;
        let listed = listing.machines.into_iter().map(|machine| {
            let login = machine.ssh.map(|Login { host, port, user, key, host_key }| {
                let host_key = host_key.map_or(HostKeyRule::KnownHosts, HostKeyRule::Pinned);
                (Destination { host, user, port }, Guest { through: None, key: key.map(GuestKey::File), host_key })
            });
            Listed {
                name: machine.name,
                id: machine.id,
                state: match machine.state {
                    Reported::Running => State::Running,
                    Reported::Stopped => State::Stopped,
                    Reported::Foreign => State::Foreign,
                },
                settings: machine.settings,
                login,
                address: machine.address.as_str().and_then(|address| address.parse::<IpAddr>().ok()),
                api_port: None,
                disks: machine.disks.iter().map(|disk| printable(disk)).collect(),
                hidden_by: None,
                detail: MachineDetail {
                    error: machine
                        .fault
                        .as_str()
                        .filter(|fault| !fault.trim().is_empty())
                        .map(|fault| printable(&format!("{fault:.500}"))),
                    ..MachineDetail::default()
                },
            }
        });
        Ok(listed.collect())
    }

    async fn create(&self, at: &ProviderSession, order: &Order<'_>, _: &Step<'_>) -> Result<(), Failure> {
        self.order("create", at, order).await
    }

    async fn update(&self, at: &ProviderSession, order: &Order<'_>) -> Result<(), Failure> {
        self.order("update", at, order).await
    }

    async fn delete(&self, at: &ProviderSession, name: &str, _: &Step<'_>) -> Result<(), Failure> {
        self.ask::<IgnoredAny>("delete", at, json!({ "name": name }), TO_CHANGE).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_quotes_the_boot_data_shows_none_of_its_keys() {
        let boot_data = "machine:\n  token: abcdef.0123456789abcdef\n  key: \"LS0tLS1CRUdJTiBFRDI1NTE5==\"\n";
        let shown = without_boot_data(&json!({ "error": format!("rejected: {boot_data}") }).to_string(), boot_data);
        assert!(shown.contains("rejected") && !shown.contains("0123456789") && !shown.contains("LS0t"), "{shown}");
    }
}
