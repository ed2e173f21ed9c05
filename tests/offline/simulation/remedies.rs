//! A person who does what the errors say and nothing else, until the cluster is as the file has it.

use std::sync::Mutex;
use std::time::Duration;

use clusterplan_engine::config::Config;
use clusterplan_engine::types::names::HostKey;
use clusterplan_providers::sim::Model;

use super::apply::{Flags, RUN_AGAIN, apply};
use super::client::{Client, Person};
use super::cluster_file::{ClusterFile, is_server};
use super::world::{World, after};
use crate::harness::Harness;

const MAX_APPLIES: usize = 8;
/// Longer than a silent holder keeps the lock.
const PAUSE: Duration = Duration::from_secs(30);

/// `printed` is what the first apply ended with.
pub async fn follow(
    world: &Mutex<World>,
    before: &ClusterFile,
    file: &ClusterFile,
    config: &Config,
    mut flags: Flags,
    mut printed: Vec<String>,
) -> Result<(), String> {
    for _ in 0..MAX_APPLIES {
        let has_mended = bring_back_named_hosts(&mut world.lock().unwrap(), [before, file], &printed);
        tokio::time::sleep(PAUSE).await;
        let says = |words| printed.iter().any(|line| line.contains(words));
        if printed.is_empty() {
            // A rival or a late mishap may have left more to do, but no more reboots.
            flags = Flags { reboot: false, script: false, ..flags };
        } else if !has_mended && !says(RUN_AGAIN) && !says("wait for it to end") {
            if says("put it back") || says("put one of its servers back") {
                printed = apply_with_former_servers(world, before, file, flags).await;
                if !printed.is_empty() {
                    continue;
                }
            } else if !is_any_node_starting(world) && printed == apply_again(world, config, flags).await {
                return Err(format!("the plan is blocked, and names no way out: {printed:?}"));
            }
        }
        printed = apply_again(world, config, flags).await;
        if printed.is_empty() && difference(&mut world.lock().unwrap(), config).is_none() {
            return Ok(());
        }
    }
    let difference = difference(&mut world.lock().unwrap(), config).unwrap_or_default();
    Err(format!("{MAX_APPLIES} applies do not converge: {printed:?} {difference}"))
}

async fn apply_again(world: &Mutex<World>, config: &Config, flags: Flags) -> Vec<String> {
    apply(&Client::new(world, Person::First, &[]), config, flags).await
}

async fn apply_with_former_servers(
    world: &Mutex<World>,
    before: &ClusterFile,
    file: &ClusterFile,
    flags: Flags,
) -> Vec<String> {
    world.lock().unwrap().log("the former servers are put back in the file".into());
    let mut restored = file.clone();
    restored.nodes.extend(before.nodes.clone().into_iter().filter(|(name, _)| is_server(name)));
    apply_again(world, &Harness::new(&restored.text(), Model::default()).config, flags).await
}

fn is_any_node_starting(world: &Mutex<World>) -> bool {
    world.lock().unwrap().hosts.values().any(|host| host.ready_at.is_some())
}

/// Mends the power and the link of each host that an error names, by address or by node. False if none needs it.
fn bring_back_named_hosts(world: &mut World, files: [&ClusterFile; 2], printed: &[String]) -> bool {
    let mut has_mended = false;
    for (name, address) in files.into_iter().flat_map(|file| &file.nodes) {
        let host = world.host(&HostKey::new(address.as_str()));
        let is_named = printed.iter().any(|line| line.contains(name) || line.contains(address));
        if is_named && !host.is_reached_by(Person::First) {
            host.cut_until.clear();
            host.off_until = host.off_until.map(|_| after(0));
            world.log(format!("{address} is mended"));
            has_mended = true;
        }
    }
    world.catch_up();
    has_mended
}

/// How the world differs from the file.
fn difference(world: &mut World, config: &Config) -> Option<String> {
    world.catch_up();
    let overview = world.overview();
    let is_in_place = config.nodes.iter().all(|(name, node)| {
        let resident = world.hosts[&node.host].resident.as_ref();
        resident.is_some_and(|resident| resident.identity.name == *name)
            && overview.nodes.get(name).is_some_and(|found| found.running && found.version == Some(node.version))
            && !world.cordoned.contains(name)
    });
    let servers = config.nodes.keys().map(|name| name.as_str()).filter(|name| is_server(name));
    let is_converged =
        is_in_place && overview.nodes.len() == config.nodes.len() && overview.etcd_members.iter().eq(servers);
    (!is_converged).then(|| format!("{overview:?}, with {:?} cordoned", world.cordoned))
}
