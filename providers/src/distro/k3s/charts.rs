//! Charts, as the objects of K3s's Helm controller.

use clusterplan_engine::config::resolve::overlay;
use clusterplan_engine::config::{Cluster, SettingError};
use clusterplan_engine::types::stacks::Chart;
use serde_json::{Value, json};

use crate::local::Secrets;

const PACKAGED: [&str; 2] = ["traefik", "traefik-crd"];

pub fn objects(cluster: &Cluster, chart: &Chart, secrets: &Secrets) -> Result<Vec<Value>, SettingError> {
    let name = chart.name.as_str();
    let refuse = |what: &str, hint: &str| SettingError {
        key: String::new(),
        message: format!("the chart {name} {what}"),
        hint: hint.into(),
    };
    let is_packaged = PACKAGED.contains(&name) && !cluster.disable.contains("traefik");
    // The controller's default uninstalls a release whose upgrade has failed, volumes and all.
    let mut spec = json!({ "failurePolicy": "abort", "valuesContent": format!("{:#}\n", chart.values) });
    let kind = match &chart.release {
        None if is_packaged => "HelmChartConfig",
        None => {
            return Err(refuse("has no `repo`", "add one; only K3s's own traefik, unless it is disabled, needs none"));
        }
        Some(_) if is_packaged => {
            return Err(refuse("is one that K3s packages", "leave out `repo` and `version`, or `disable` K3s's own"));
        }
        Some(_) if name.len() > 50 => {
            return Err(refuse("has too long a name for its Job", "use at most 50 characters"));
        }
        Some(release) => {
            overlay(
                &mut spec,
                json!({
                    "chart": release.chart,
                    "version": release.version,
                    "targetNamespace": release.namespace,
                    "createNamespace": true,
                    "timeout": format!("{}s", chart.timeout.as_secs()),
                }),
            );
            release.repo.iter().for_each(|repo| spec["repo"] = json!(repo));
            "HelmChart"
        }
    };

    let mut objects = Vec::new();
    if !chart.secret_values.is_empty() {
        if cluster.version.is_before(1, 32, 4) {
            return Err(refuse("has `secret_values`", "that needs K3s v1.32.4 or later"));
        }
        let mut values = json!({});
        for (path, secret) in &chart.secret_values {
            let lacking = |cause| {
                SettingError::lacking_secret("", &format!("the secret for `{path}` of the chart {name}"), &cause)
            };
            let text = secrets.reveal(secret).map_err(lacking)?;
            overlay(&mut values, path.rsplit('.').fold(text.into(), |inner, key| json!({ key: inner })));
        }
        let secret = format!("clusterplan-values-{name}");
        spec["valuesSecrets"] = json!([{ "name": secret, "keys": ["values.yaml"] }]);
        let metadata = json!({ "name": secret, "namespace": "kube-system" });
        objects.push(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "values.yaml": values.to_string() } }));
    }
    let metadata = json!({ "name": name, "namespace": "kube-system" });
    objects.push(json!({ "apiVersion": "helm.cattle.io/v1", "kind": kind, "metadata": metadata, "spec": spec }));
    Ok(objects)
}
