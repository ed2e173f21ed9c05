//! Finds the nodes of a running cluster, starting from one server.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::{KubeName, Role};
use clusterplan_engine::types::version::Version;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Api, ListParams};

use crate::distro::talos::extensions::Extensions;
use crate::distro::talos::machine_config::MachineConfig;
use crate::distro::talos::probe::{adoption_obstacles, configs_in};
use crate::distro::talos::servers::Servers;
use crate::distro::talos::talosctl::{self, Call};
use crate::kubernetes::lock::Lock;
use crate::kubernetes::{failover, failure, kubeconfig, list_all};

pub struct Discovered {
    pub name: KubeName,
    pub address: IpAddr,
    pub talos: Version,
    pub config: MachineConfig,
    pub extensions: Extensions,
    pub platform: String,
    pub system_disk: Option<String>,
}

/// Servers come first.
pub async fn discover(server: &Hostname, talosconfig: &str) -> Result<Vec<Discovered>, Failure> {
    talosctl::own_version("an import needs the talosctl of the cluster's minor release on PATH")?;
    let found = tokio::net::lookup_host((server.as_str(), 0)).await.into_iter().flatten().map(|found| found.ip()).min();
    let address = found.ok_or(format!("{} has no address; check its spelling", server.as_str()))?;
    let call = |words: &str| Call::new(words).to(address, address, talosconfig);
    let release = call("version").release().await;
    let silent = |failure: Failure| {
        failure.or_code(ErrorCode::Unreachable).context(format!("Talos does not answer at {address}"))
    };
    talosctl::check_version(release.map_err(silent)?)?;
    let (config, _) = configs_in(&call("get machineconfig").resources().await?)?;
    if config.role() == Role::Agent {
        return Err(format!("{address} is a worker; name one of the control planes").into());
    }

    let admin = kubeconfig::identity_in(&call("kubeconfig -").run().await?).ok_or("Talos gave no kubeconfig")?;
    let servers = Arc::new(Servers::default());
    servers.add(SocketAddr::new(address, config.api_port()), &admin)?;
    let api = Api::<Node>::all(failover::client(servers, Arc::new(Lock::default()), Duration::ZERO));
    let nodes = list_all(&api, ListParams::default()).await.map_err(failure("list the nodes"))?;

    let (mut all, mut causes) = (Vec::new(), Vec::new());
    for (node, found) in nodes.iter().zip(join_all(nodes.iter().map(|node| find(node, talosconfig))).await) {
        match found {
            Ok(found) => all.push(found),
            Err(cause) => causes.push(format!("{}: {cause}", node.name_any())),
        }
    }
    all.sort_by_key(|node| node.config.role());
    match causes.is_empty() {
        true => Ok(all),
        false => Err(format!("the cluster cannot be imported as it is. {}", causes.join(". ")).into()),
    }
}

/// Tries each of the Node's addresses. The first failure is the one to tell.
async fn find(node: &Node, talosconfig: &str) -> Result<Discovered, Failure> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let mut first = None;
    for address in addresses.filter_map(|address| address.address.parse().ok()) {
        match look_at(address, &node.name_any(), talosconfig).await {
            Ok(found) => return Ok(found),
            Err(failure) => _ = first.get_or_insert(failure),
        }
    }
    Err(first.unwrap_or("it has no address".into()))
}

async fn look_at(address: IpAddr, name: &str, talosconfig: &str) -> Result<Discovered, Failure> {
    let call = |words: &str| Call::new(words).to(address, address, talosconfig);
    let answer = call("get nodename").spec().await;
    let answer = answer.map_err(|cause| format!("{cause}; bring it back, or delete its Node"))?;
    if answer["nodename"] != name {
        return Err(format!("another node answers at {address}").into());
    }
    let (configs, talos, extensions, platform, disk) = futures::try_join!(
        call("get machineconfig").resources(),
        call("version").release(),
        Extensions::of(call),
        call("get platformmetadata").spec(),
        call("get systemdisk").spec(),
    )?;
    let (config, has_staged) = configs_in(&configs)?;
    if config.annotation.is_some() {
        return Err("clusterplan manages it already".into());
    }
    if let Some(obstacle) = adoption_obstacles(&config, has_staged).pop() {
        return Err(obstacle.into());
    }
    Ok(Discovered {
        name: name.parse().map_err(Failure::new)?,
        platform: platform["platform"].as_str().unwrap_or("metal").into(),
        system_disk: disk["devPath"].as_str().map(str::to_owned),
        address,
        talos,
        config,
        extensions,
    })
}
