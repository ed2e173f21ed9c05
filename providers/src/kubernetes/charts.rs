//! The objects that stand for a chart in the cluster, as far as they are the same on every distribution.

use clusterplan_engine::config::{Cluster, Cni, SettingError};
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::{CHART_RECORD, Chart, ChartRelease, ChartSource, RemoteChart};
use serde_json::{Value, json};

use crate::local::Secrets;

pub const SYSTEM: &str = "kube-system";
pub const VALUES_KEY: &str = "values.yaml";
/// Never changed: that would upgrade Cilium in every cluster that names no version.
const CILIUM_VERSION: &str = "1.19.4";

pub fn refusal(chart: &Chart, what: &str, hint: &str) -> SettingError {
    SettingError::new("", format!("the chart {} {what}", chart.name), hint)
}

pub fn values_name(chart: &Chart) -> String {
    format!("clusterplan-values-{}", chart.name)
}

pub fn secret(name: &str, entries: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name, "namespace": SYSTEM }, "stringData": entries })
}

/// The Secret that holds its secret values, if it has any.
pub fn values_secret(chart: &Chart, secrets: &Secrets) -> Result<Option<Value>, SettingError> {
    let values = secrets.values_of(chart).map_err(|(key, cause)| {
        SettingError::lacking_secret("", &format!("the secret for `{key}` of the chart {}", chart.name), &cause)
    })?;
    Ok((!chart.secret_values.is_empty())
        .then(|| secret(&values_name(chart), json!({ VALUES_KEY: values.to_string() }))))
}

/// Where no Helm controller runs: a ConfigMap that says what was last asked of `helm`. A plan compares it like any object.
pub fn record(chart: &Chart, secrets: &Secrets) -> Result<Vec<Value>, SettingError> {
    let release = chart.release.as_ref().ok_or_else(|| refusal(chart, "has no `repo`", "add one, or a `path`"))?;
    if chart.name.as_str().len() > 53 {
        return Err(refusal(chart, "has too long a name for a release", "use at most 53 characters"));
    }
    let mut data = match &release.source {
        ChartSource::Remote(remote) => json!({ "chart": remote.chart, "version": remote.version }),
        ChartSource::Local(files) => {
            let key = FingerprintKey::new(b"");
            json!({ "files": files.iter().map(|(name, bytes)| format!("{name} {:.16}\n", key.fingerprint(bytes).to_string())).collect::<String>() })
        }
    };
    if let ChartSource::Remote(RemoteChart { repo: Some(repo), .. }) = &release.source {
        data["repo"] = json!(repo);
    }
    (data["targetNamespace"], data["valuesContent"]) =
        (json!(release.namespace), json!(format!("{:#}\n", chart.values)));
    let metadata = json!({ "name": format!("{CHART_RECORD}{}", chart.name), "namespace": SYSTEM });
    let record = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data });
    Ok(values_secret(chart, secrets)?.into_iter().chain([record]).collect())
}

/// Where Cilium comes from, and the values that every distribution gives it.
pub fn cilium(cluster: &Cluster) -> Option<(RemoteChart, Value)> {
    let Cni::Cilium { version } = &cluster.network.cni else { return None };
    // Two operators cannot share a node, and a cluster may have only one.
    let mut values =
        json!({ "operator": { "replicas": 1 }, "ipam": { "mode": "kubernetes" }, "ipv4": { "enabled": false } });
    for network in &cluster.network.pod_cidrs {
        let family = if network.addr().is_ipv4() { 4 } else { 6 };
        values[format!("ipv{family}")]["enabled"] = json!(true);
    }
    let (repo, version) = (Some("https://helm.cilium.io/".into()), version.as_deref().unwrap_or(CILIUM_VERSION).into());
    Some((RemoteChart { repo, chart: "cilium".into(), version, ..RemoteChart::default() }, values))
}

pub fn cilium_chart(cluster: &Cluster) -> Option<Chart> {
    let (remote, values) = cilium(cluster)?;
    Some(Chart {
        name: "cilium".parse().ok()?,
        release: Some(ChartRelease { source: ChartSource::Remote(remote), namespace: SYSTEM.into() }),
        values,
        secret_values: Default::default(),
        timeout: Default::default(),
    })
}
