//! The table `[api]`.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::reader::Reader;
use crate::config::load::tree::Item;
use crate::config::schema;
use crate::config::tuning::Api;
use crate::types::keyring::SecretsKey;

pub fn api(root: &Item, reader: &mut Reader<'_>) -> Api {
    let item = root.table_at("api");
    let spec: schema::Api = reader.typed(&item);
    let audit_policy =
        spec.audit_policy.and_then(|policy| reader.document(item.near("audit_policy"), policy, "Policy"));
    let audit_policy = audit_policy.map(|policy| {
        if policy["rules"].as_array().is_none_or(Vec::is_empty) {
            reader.problems.error(
                item.near("audit_policy").at,
                "the audit policy has no rules",
                "add one, such as { level = \"Metadata\" }",
            );
        }
        with_kind(policy, "audit.k8s.io/v1", "Policy")
    });

    let admission =
        spec.admission.and_then(|written| reader.document(item.near("admission"), written, "AdmissionConfiguration"));
    let mut admission_plugins =
        admission.and_then(|document| document["plugins"].as_array().cloned()).unwrap_or_default();
    if let Some(security) = spec.pod_security {
        let at = item.near("pod_security");
        if admission_plugins.iter().any(|plugin| plugin["name"] == "PodSecurity") {
            reader.problems.error(at.at, "`admission` configures PodSecurity too", "keep one of them");
        }
        let levels = [("enforce", security.enforce), ("warn", security.warn), ("audit", security.audit)];
        let levels = levels.into_iter().filter_map(|(mode, level)| {
            Some((mode.to_owned(), reader.choice(at, mode, level, ["privileged", "baseline", "restricted"])?.into()))
        });
        // The distribution's own pods are privileged.
        let exempt: BTreeSet<_> =
            security.exempt_namespaces.into_iter().flatten().chain(["kube-system".into()]).collect();
        let configuration =
            json!({ "defaults": levels.collect::<Map<_, _>>(), "exemptions": { "namespaces": exempt } });
        let configuration =
            with_kind(configuration, "pod-security.admission.config.k8s.io/v1", "PodSecurityConfiguration");
        admission_plugins.push(json!({ "name": "PodSecurity", "configuration": configuration }));
    }
    let (secrets_encryption, secrets_key) = (spec.secrets_encryption == Some(true), spec.secrets_key.map(SecretsKey));
    let at = item.near("secrets_key").at;
    if secrets_key == Some(SecretsKey::PLAINTEXT) {
        reader.problems.error(at, "`secrets_key` counts from 1", "write 1 for the first key, and 2 to rotate it");
    } else if secrets_key.is_some() && !secrets_encryption {
        reader.problems.error(
            at,
            "`secrets_key` is set, and Secrets are not encrypted",
            "set `secrets_encryption = true`",
        );
    }
    Api { audit_policy, admission_plugins, secrets_encryption, secrets_key }
}

fn with_kind(mut document: Value, api_version: &str, kind: &str) -> Value {
    (document["apiVersion"], document["kind"]) = (api_version.into(), kind.into());
    document
}
