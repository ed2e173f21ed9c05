//! What a seed stands for, and how it is played.

use std::sync::Mutex;
use std::time::Duration;

use clusterplan_engine::types::names::HostKey;
use clusterplan_providers::sim::Model;
use futures::future::{OptionFuture, join};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::apply::{Flags, apply};
use super::client::{Client, Person};
use super::cluster_file::{ClusterFile, Edit};
use super::faults::{Fault, Mishap};
use super::remedies;
use super::world::World;
use crate::harness::Harness;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub servers: usize,
    pub agents: usize,
    pub max_unavailable: usize,
    /// The hosts are bare, so the first apply founds the cluster.
    pub is_new: bool,
    pub edits: Vec<Edit>,
    pub flags: Flags,
    /// The longest that a node takes to be ready after a start, in seconds.
    pub slowest_start: u64,
    /// The seed of all latencies.
    pub timing: u8,
    pub mishaps_before: Vec<Mishap>,
    /// Each strikes when the first apply makes its request of that number.
    pub faults: Vec<(usize, Fault)>,
    pub rival: Option<Rival>,
}

/// A second person, who applies the same file.
#[derive(Clone, Debug)]
pub struct Rival {
    delay_seconds: u64,
    flags: Flags,
    /// If set, only the rival reaches this many of the servers, and only the first person the others.
    own_servers: Option<usize>,
}

pub struct Played {
    pub verdict: Result<(), String>,
    pub trace: Vec<String>,
}

impl Scenario {
    pub fn play(&self) -> Played {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let before = ClusterFile::new(self.servers, self.agents, self.max_unavailable);
            let (file, reinstalled) = before.edited(&self.edits);
            let model = match self.is_new {
                true => Model::default(),
                false => Harness::applied(&before.text()).backend.model().clone(),
            };
            let hosts = before
                .nodes
                .values()
                .chain(file.nodes.values())
                .chain(&reinstalled)
                .map(|host| HostKey::new(host.as_str()));
            let mut world = World::new(model, hosts, self.timing, self.slowest_start);
            reinstalled.into_iter().for_each(|host| world.wipe(&HostKey::new(host)));
            self.mishaps_before.iter().for_each(|mishap| mishap.strike_before_apply(&mut world, &before));
            if let Some(own_servers) = self.rival.as_ref().and_then(|rival| rival.own_servers) {
                world.divide_servers(&before, own_servers);
            }
            let world = Mutex::new(world);
            let ending = self.apply_until_converged(&world, &before, &file).await;
            let world = world.into_inner().unwrap();
            Played { verdict: world.violation.map_or(ending, Err), trace: world.trace }
        })
    }

    async fn apply_until_converged(
        &self,
        world: &Mutex<World>,
        before: &ClusterFile,
        file: &ClusterFile,
    ) -> Result<(), String> {
        let config = &Harness::new(&file.text(), Model::default()).config;
        let rival = self.rival.as_ref().map(async |rival| {
            tokio::time::sleep(Duration::from_secs(rival.delay_seconds)).await;
            apply(&Client::new(world, Person::Rival, &[]), config, rival.flags).await
        });
        let first = Client::new(world, Person::First, &self.faults);
        let (printed, _) = join(apply(&first, config, self.flags), OptionFuture::from(rival)).await;
        let is_undisturbed = self.mishaps_before.is_empty() && self.faults.is_empty() && self.rival.is_none();
        if is_undisturbed && !printed.is_empty() {
            return Err(format!("an apply that nothing disturbed did not complete: {printed:?}"));
        }
        remedies::follow(world, before, file, config, self.flags, printed).await
    }
}

fn edits() -> impl Strategy<Value = Edit> {
    prop_oneof![
        Just(Edit::ChangeSetting),
        Just(Edit::Upgrade),
        select(vec![Edit::AddAgent, Edit::AddServer]),
        (0..9usize).prop_map(Edit::Remove),
        (0..9usize).prop_map(Edit::Move),
        (0..4usize).prop_map(Edit::ReuseAgentHost),
    ]
}

fn flags() -> impl Strategy<Value = Flags> {
    (prop::bool::weighted(0.4), prop::bool::weighted(0.7), select(&[32, 32, 2, 1]))
        .prop_map(|(reboot, script, parallelism)| Flags { reboot, script: reboot && script, parallelism })
}

fn mishaps() -> impl Strategy<Value = Mishap> {
    // The servers come first.
    let (host, seconds) = (prop_oneof![0..3usize, 0..12usize], || prop::option::weighted(0.7, 1..200u64));
    prop_oneof![
        host.clone().prop_map(|host| Mishap::ServiceStops { host }),
        (host.clone(), seconds()).prop_map(|(host, seconds)| Mishap::PowerFails { host, seconds }),
        (vec(host.clone(), 1..4), seconds()).prop_map(|(hosts, seconds)| Mishap::Partition { hosts, seconds }),
        host.prop_map(|host| Mishap::Reinstalled { host }),
    ]
}

fn faults() -> impl Strategy<Value = (usize, Fault)> {
    let fault = prop_oneof![
        4 => select(vec![Fault::Interrupt, Fault::Kill, Fault::LostRequest, Fault::LostReply]),
        3 => mishaps().prop_map(Fault::Mishap),
    ];
    (prop_oneof![0..10usize, 0..60usize], fault)
}

pub fn scenarios() -> impl Strategy<Value = Scenario> {
    let rival = (prop_oneof![0..3u64, 0..200u64], flags(), prop::option::weighted(0.7, 1..3usize))
        .prop_map(|(delay_seconds, flags, own_servers)| Rival { delay_seconds, flags, own_servers });
    let cluster = (select(&[1, 2, 3, 3, 3, 4, 5]), 0..=5usize, select(&[1, 2, 2, 3]), prop::bool::weighted(0.1));
    let change = (vec(edits(), 0..4), flags(), select(&[10, 60, 400, 400]), any::<u8>());
    let (before, during) = (|most| vec(mishaps(), 0..=most), |most| vec(faults(), 0..=most));
    let trouble = prop_oneof![
        1 => Just((Vec::new(), Vec::new(), None)),
        2 => (before(3), during(4), Just(None)),
        1 => (before(1), during(2), rival.prop_map(Some)),
    ];
    (cluster, change, trouble).prop_map(
        |(
            (servers, agents, max_unavailable, is_new),
            (edits, flags, slowest_start, timing),
            (mishaps_before, faults, rival),
        )| Scenario {
            servers,
            agents,
            max_unavailable,
            is_new,
            edits,
            flags,
            slowest_start,
            timing,
            mishaps_before,
            faults,
            rival,
        },
    )
}
