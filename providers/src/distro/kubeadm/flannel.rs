//! Flannel, the default pod network. It is applied when the cluster is founded, and then left as it is.

use clusterplan_engine::config::Network;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::{Object, manifest};
use serde_json::json;

use crate::kubernetes::{Kubernetes, failure};

fn objects(network: &Network) -> Result<Vec<Object>, Failure> {
    let mut settings = json!({ "Backend": { "Type": "vxlan" }, "EnableIPv4": false });
    for pods in &network.pod_cidrs {
        let (switch, key) =
            if pods.addr().is_ipv4() { ("EnableIPv4", "Network") } else { ("EnableIPv6", "IPv6Network") };
        (settings[switch], settings[key]) = (true.into(), json!(pods));
    }
    let mut documents = manifest::documents(include_str!("scripts/flannel.yaml"))?;
    for document in documents.iter_mut().filter(|document| document["kind"] == "ConfigMap") {
        document["data"]["net-conf.json"] = settings.to_string().into();
    }
    documents.into_iter().map(Object::new).collect()
}

pub async fn apply(kubernetes: &Kubernetes, network: &Network) -> Result<(), Failure> {
    let api = kubernetes.objects();
    for object in objects(network)? {
        let resource = api.resource(object.api_version(), &object.id.kind).await?;
        let resource = resource.ok_or_else(|| format!("the cluster does not serve {}", object.id.kind))?;
        api.apply(&resource, &object.id, &object.body, false).await.map_err(failure("apply Flannel"))?;
    }
    Ok(())
}
