//! A kubeconfig, on its own or merged into another.

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ClusterName;
use serde_json::{Value, json};

use crate::transport::tunnel::ClientIdentity;

/// Every API server's certificate holds this name, whichever address it is reached at.
pub const UNIVERSAL_NAME: &str = "kubernetes";

pub struct Kubeconfig {
    pub(crate) name: ClusterName,
    /// Absent for the administrator.
    pub(crate) user: Option<String>,
    pub(crate) identity: ClientIdentity,
    pub url: String,
    /// Whether the certificate is known to hold the URL's host.
    pub is_certified: bool,
}

/// Takes the three credentials and nothing else: a kubeconfig can also name a program to run.
pub(crate) fn identity_in(text: &str) -> Option<ClientIdentity> {
    let config: Value = serde_saphyr::from_str(text).ok()?;
    let field = |pointer| BASE64_STANDARD.decode(config.pointer(pointer)?.as_str()?).ok();
    Some(ClientIdentity {
        authority: field("/clusters/0/cluster/certificate-authority-data")?,
        certificate: field("/users/0/user/client-certificate-data")?,
        key: field("/users/0/user/client-key-data")?,
    })
}

impl Kubeconfig {
    /// The name of its context and of its user.
    pub fn context(&self) -> String {
        self.user.as_ref().map_or(self.name.to_string(), |user| format!("{user}@{}", self.name))
    }

    /// `existing` with this cluster's three entries added or replaced. It may be empty.
    pub fn merged_into(&self, existing: &str) -> Result<String, Failure> {
        // The parser's own message would quote lines of a file that is full of keys.
        let parsed = serde_saphyr::from_str::<Option<Value>>(existing.trim_start_matches('\u{feff}'))
            .map_err(|_| "it is not valid YAML")?;
        let mut config = parsed.unwrap_or_else(|| json!({ "apiVersion": "v1", "kind": "Config" }));
        if !config.is_object() {
            return Err("it is not a kubeconfig".into());
        }
        let (name, context) = (self.name.as_str(), self.context());
        let encode = |pem: &[u8]| BASE64_STANDARD.encode(pem);
        let mut cluster = json!({ "server": self.url, "certificate-authority-data": encode(&self.identity.authority) });
        if !self.is_certified {
            cluster["tls-server-name"] = UNIVERSAL_NAME.into();
        }
        let user = json!({ "client-certificate-data": encode(&self.identity.certificate), "client-key-data": encode(&self.identity.key) });
        let pair = json!({ "cluster": name, "user": context });
        for (kind, name, content) in [("cluster", name, cluster), ("user", &context, user), ("context", &context, pair)]
        {
            let list = &mut config[format!("{kind}s")];
            let mut entries = match list.take() {
                Value::Array(entries) => entries,
                Value::Null => Vec::new(),
                _ => return Err(format!("its `{kind}s` is not a list").into()),
            };
            let mut entry = json!({ "name": name, kind: content });
            let former = entries.iter().find(|entry| entry["name"] == name);
            if let Some(namespace) = former.and_then(|entry| entry.pointer("/context/namespace")) {
                entry[kind]["namespace"] = namespace.clone();
            }
            entries.retain(|entry| entry["name"] != name);
            entries.push(entry);
            *list = entries.into();
        }
        if config["current-context"].as_str().is_none_or(str::is_empty) {
            config["current-context"] = context.into();
        }
        serde_saphyr::to_string(&config).map_err(Failure::new)
    }
}
