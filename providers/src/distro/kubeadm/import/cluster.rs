//! The settings that kubeadm keeps in the cluster.

use std::collections::BTreeSet;

use clusterplan_engine::config::tuning::{Api, Component};
use clusterplan_engine::config::{self, Cluster, Cni};
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::manifest;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::distro::kubeadm::configuration::CONTROL_PLANE;
use crate::distro::kubeadm::layout;
use crate::kubernetes::Kubernetes;

/// kubeadm stores its defaults too. They need no patch.
const DEFAULTS: [(&str, &str); 6] = [
    ("/caCertificateValidityPeriod", "87600h0m0s"),
    ("/certificateValidityPeriod", "8760h0m0s"),
    ("/certificatesDir", layout::PKI),
    ("/controlPlaneEndpoint", layout::PROXY),
    ("/encryptionAlgorithm", "RSA-2048"),
    ("/networking/dnsDomain", "cluster.local"),
];

pub struct ClusterSettings {
    /// The ClusterConfiguration, as it is stored.
    pub stored: Value,
    /// The KubeletConfiguration that kubeadm gives every node.
    pub kubelet: Value,
    pub kubeadm: config::Kubeadm,
    pub endpoint: Option<Destination>,
    pub tls_sans: BTreeSet<String>,
    pub pod_cidrs: Vec<IpNet>,
    pub service_cidrs: Vec<IpNet>,
    pub encrypts: bool,
}

/// The document under `key` in one of kubeadm's ConfigMaps.
async fn stored(kubernetes: &Kubernetes, name: &str, key: &str) -> Result<Option<Value>, Failure> {
    let map = kubernetes.objects().get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}")).await?;
    let Some(text) = map.as_ref().and_then(|map| map["data"][key].as_str()) else { return Ok(None) };
    Ok(manifest::documents(text)
        .map_err(|cause| format!("the ConfigMap {name} cannot be read: {cause}"))?
        .pop()
        .filter(Value::is_object))
}

fn take(document: &mut Value, pointer: &str) -> Value {
    document.pointer_mut(pointer).map(Value::take).unwrap_or_default()
}

/// Drops what is null or empty, at any depth, and whatever `is_unset` picks by its key.
pub fn prune(document: &mut Value, is_unset: &impl Fn(&str, &Value) -> bool) {
    if let Value::Object(table) = document {
        table.values_mut().for_each(|value| prune(value, is_unset));
        table.retain(|key, value| ![Value::Null, json!({}), json!([])].contains(value) && !is_unset(key, value));
    }
}

impl ClusterSettings {
    pub async fn read(kubernetes: &Kubernetes) -> Result<Self, Failure> {
        let whole = stored(kubernetes, "kubeadm-config", "ClusterConfiguration")
            .await?
            .ok_or("it has no ConfigMap kubeadm-config")?;
        if whole["apiVersion"] != "kubeadm.k8s.io/v1beta4" {
            return Err(
                "its ConfigMap kubeadm-config is not of kubeadm.k8s.io/v1beta4; upgrade it with kubeadm first".into()
            );
        }
        let mut patch = whole.clone();
        let networks = |text: Value, key: &str| {
            let parsed: Result<Vec<IpNet>, _> = text.as_str().unwrap_or_default().split(',').map(str::parse).collect();
            parsed.map_err(|_| Failure::new(format!("its ClusterConfiguration has no `networking.{key}`; add the network that is in use to kubeadm-config")))
        };
        let pod_cidrs = networks(take(&mut patch, "/networking/podSubnet"), "podSubnet")?;
        let service_cidrs = networks(take(&mut patch, "/networking/serviceSubnet"), "serviceSubnet")?;
        let image_repository =
            take(&mut patch, "/imageRepository").as_str().filter(|name| *name != "registry.k8s.io").map(str::to_owned);

        // Without an endpoint of its own, the cluster's nodes and kube-proxy use the first server's.
        let proxy_login = stored(kubernetes, "kube-proxy", "kubeconfig.conf").await?.unwrap_or_default();
        let in_use =
            proxy_login["clusters"][0]["cluster"]["server"].as_str().and_then(|url| url.strip_prefix("https://"));
        let endpoint = whole["controlPlaneEndpoint"]
            .as_str()
            .or(in_use)
            .ok_or("it has neither `controlPlaneEndpoint` nor kube-proxy; set the former in kubeadm-config")?;
        patch["controlPlaneEndpoint"] = endpoint.into();
        let endpoint: Option<Destination> = endpoint.parse().ok();
        let names = take(&mut patch, "/apiServer/certSANs");
        let names = names
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .chain(endpoint.iter().map(|endpoint| endpoint.host.as_str()));
        let tls_sans = names.filter(|name| *name != "127.0.0.1").map(str::to_lowercase).collect();

        // Each server's flags and folder are read from its own manifests.
        take(&mut patch, "/etcd/local/dataDir");
        CONTROL_PLANE.into_iter().for_each(|(_, table)| _ = take(&mut patch, &format!("{table}/extraArgs")));
        for (pointer, default) in DEFAULTS {
            if patch.pointer(pointer).is_some_and(|value| value == default) {
                take(&mut patch, pointer);
            }
        }
        if !patch["certificatesDir"].is_null() {
            return Err(format!("its certificates are elsewhere than in {}", layout::PKI).into());
        }
        let kube_proxy = stored(kubernetes, "kube-proxy", "config.conf").await?.map(kube_proxy_patch);
        patch["proxy"] = json!({ "disabled": kube_proxy.is_none().then_some(true) });
        // An upgrade must not bring CoreDNS to a cluster that has another name server.
        if kubernetes.objects().get("/api/v1/namespaces/kube-system/configmaps/coredns").await?.is_none() {
            patch["dns"]["disabled"] = true.into();
        }
        prune(&mut patch, &|key, _| ["apiVersion", "kubernetesVersion"].contains(&key));
        let patches = std::iter::once(patch)
            .chain(kube_proxy.filter(|patch| *patch != json!({ "kind": "KubeProxyConfiguration" })))
            .collect();
        let encrypts = flags_in(&whole, Component::Apiserver)
            .any(|flag| flag == ("encryption-provider-config", layout::ENCRYPTION));
        Ok(ClusterSettings {
            encrypts,
            kubelet: stored(kubernetes, "kubelet-config", "kubelet")
                .await?
                .ok_or("it has no ConfigMap kubelet-config")?,
            kubeadm: config::Kubeadm { image_repository, patches },
            stored: whole,
            endpoint,
            tls_sans,
            pod_cidrs,
            service_cidrs,
        })
    }

    pub fn put_into(self, cluster: &mut Cluster) {
        (cluster.kubeadm, cluster.tls_sans, cluster.endpoint) = (Some(self.kubeadm), self.tls_sans, None);
        (cluster.network.pod_cidrs, cluster.network.service_cidrs, cluster.network.cni) =
            (self.pod_cidrs, self.service_cidrs, Cni::None);
        cluster.api = Api { secrets_encryption: self.encrypts, ..Api::default() };
        cluster.registries.clear();
        cluster.proxy = None;
    }
}

/// The flags that a ClusterConfiguration gives a component, each with its value.
pub fn flags_in(whole: &Value, component: Component) -> impl Iterator<Item = (&str, &str)> {
    let table = CONTROL_PLANE
        .into_iter()
        .find(|(other, _)| *other == component)
        .and_then(|(_, pointer)| whole.pointer(pointer));
    let flags = table.and_then(|table| table["extraArgs"].as_array()).into_iter().flatten();
    flags.filter_map(|flag| Some((flag["name"].as_str()?, flag["value"].as_str().unwrap_or_default())))
}

/// kubeadm writes every field, with Go's zero value where it is unset, and sets a few by itself.
fn kube_proxy_patch(mut document: Value) -> Value {
    prune(&mut document, &|key, value| {
        let is_zero = [json!(""), json!("0s"), json!("0"), json!(false)].contains(value)
            && !key.starts_with("tcp")
            && key != "localhostNodePorts";
        let is_default =
            is_zero || (*value == 0 && !["maxPerCore", "min", "oomScoreAdj", "masqueradeBit"].contains(&key));
        is_default
            || ["apiVersion", "clusterCIDR", "kubeconfig"].contains(&key)
            || (key == "bindAddress" && value == "0.0.0.0")
    });
    document
}
