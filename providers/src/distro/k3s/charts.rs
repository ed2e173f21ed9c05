//! Charts, as the objects of K3s's Helm controller.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::config::{Cluster, SettingError};
use clusterplan_engine::types::stacks::{Chart, ChartSource, RemoteChart};
use serde_json::{Value, json};

use crate::kubernetes::charts::{self, SYSTEM, VALUES_KEY, refusal};
use crate::local::Secrets;
use crate::programs::helm::registry_login;

const PACKAGED: [&str; 2] = ["traefik", "traefik-crd"];
/// The controller copies a local chart, with the values, to a ConfigMap, which holds 1 MiB.
const MAX_CONTENT_BYTES: usize = 900 << 10;

pub fn objects(cluster: &Cluster, chart: &Chart, secrets: &Secrets) -> Result<Vec<Value>, SettingError> {
    let name = chart.name.as_str();
    let is_packaged = PACKAGED.contains(&name) && !cluster.disable.contains("traefik");
    let mut objects = Vec::new();
    // The controller's default uninstalls a release whose upgrade has failed, volumes and all.
    let mut spec = json!({ "failurePolicy": "abort", "valuesContent": format!("{:#}\n", chart.values) });
    let kind = match &chart.release {
        None if is_packaged => "HelmChartConfig",
        None => {
            return Err(refusal(
                chart,
                "has no `repo`",
                "add one; only K3s's own traefik, unless it is disabled, needs none",
            ));
        }
        Some(_) if is_packaged => {
            return Err(refusal(
                chart,
                "is one that K3s packages",
                "leave out `repo` and `version`, or `disable` K3s's own",
            ));
        }
        Some(_) if name.len() > 50 => {
            return Err(refusal(chart, "has too long a name for its Job", "use at most 50 characters"));
        }
        Some(release) => {
            (spec["targetNamespace"], spec["createNamespace"]) = (json!(release.namespace), json!(true));
            spec["timeout"] = json!(format!("{}s", chart.timeout.as_secs()));
            match &release.source {
                ChartSource::Remote(remote) => objects.extend(name_repository(&mut spec, chart, remote, secrets)?),
                ChartSource::Local(files) => {
                    let content = archive(name, files).ok().map(|bytes| BASE64_STANDARD.encode(bytes));
                    let content = content.filter(|content| content.len() <= MAX_CONTENT_BYTES);
                    let too_large =
                        || refusal(chart, "is too large for K3s to take from a `path`", "publish it in a repository");
                    spec["chartContent"] = json!(content.ok_or_else(too_large)?);
                }
            }
            "HelmChart"
        }
    };

    if let Some(secret) = charts::values_secret(chart, secrets)? {
        if cluster.version.is_before(1, 32, 4) {
            return Err(refusal(chart, "has `secret_values`, or encrypted ones", "that needs K3s v1.32.4 or later"));
        }
        spec["valuesSecrets"] = json!([{ "name": charts::values_name(chart), "keys": [VALUES_KEY] }]);
        objects.push(secret);
    }
    let metadata = json!({ "name": name, "namespace": SYSTEM });
    objects.push(json!({ "apiVersion": "helm.cattle.io/v1", "kind": kind, "metadata": metadata, "spec": spec }));
    Ok(objects)
}

/// Returns the Secret that holds the login, if there is one.
fn name_repository(
    spec: &mut Value,
    chart: &Chart,
    remote: &RemoteChart,
    secrets: &Secrets,
) -> Result<Option<Value>, SettingError> {
    (spec["chart"], spec["version"]) = (json!(remote.chart), json!(remote.version));
    remote.repo.iter().for_each(|repo| spec["repo"] = json!(repo));
    remote.authority.iter().for_each(|authority| spec["repoCA"] = json!(authority));
    let Some((username, password)) = &remote.login else { return Ok(None) };
    let lacking =
        |cause| SettingError::lacking_secret("", &format!("the password of the chart {}", chart.name), &cause);
    let password = secrets.reveal(password).map_err(lacking)?;
    // A Secret's type cannot change, so each type has its own name.
    let (field, name, kind, entries) = match remote.repo {
        Some(_) => ("authSecret", "login", "basic-auth", json!({ "username": username, "password": password })),
        None => {
            let login = registry_login(&remote.chart, username, &password).to_string();
            ("dockerRegistrySecret", "registry", "dockerconfigjson", json!({ ".dockerconfigjson": login }))
        }
    };
    let name = format!("clusterplan-{name}-{}", chart.name);
    let mut secret = charts::secret(&name, entries);
    (spec[field], secret["type"]) = (json!({ "name": name }), json!(format!("kubernetes.io/{kind}")));
    Ok(Some(secret))
}

/// The same files give the same bytes. Other bytes would upgrade the release.
fn archive(name: &str, files: &BTreeMap<String, Vec<u8>>) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best()));
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, format!("{name}/{path}"), &bytes[..])?;
    }
    archive.into_inner()?.finish()
}

#[cfg(test)]
mod tests {
    use clusterplan_engine::types::secret::FingerprintKey;

    #[test]
    fn an_archive_keeps_its_bytes_from_release_to_release() {
        let files = [("Chart.yaml".to_owned(), b"name: web\nversion: 1.0.0\n".repeat(20))].into();
        let digest = FingerprintKey::new(b"").fingerprint(super::archive("web", &files).unwrap());
        assert_eq!(digest.to_string(), "0bf682d9eaffcf1c94dc918a545fce27");
    }
}
