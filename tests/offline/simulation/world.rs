//! The simulator's machines, with time: they go down, are slow to come back, and may be out of one person's reach.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clusterplan_engine::backend::Observer;
use clusterplan_engine::observed::{Machine, Ownership, Service};
use clusterplan_engine::types::connection::Connection;
use clusterplan_engine::types::names::{ClusterId, ClusterName, HostKey, Identity, NodeName, Role};
use clusterplan_providers::sim::{Condition, Model, Overview, Simulator};
use futures::FutureExt;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tokio::time::Instant;

use super::client::Person;
use super::lock::HostLock;
use crate::harness::Harness;
use crate::support::{cluster, node};

pub struct World {
    pub simulator: Simulator,
    pub hosts: BTreeMap<HostKey, Host>,
    pub cordoned: BTreeSet<NodeName>,
    /// How many applies have begun.
    pub applies: usize,
    /// For each apply that has not ended, when it last took a working node out of service.
    pub disruptions: BTreeMap<usize, Instant>,
    pub trace: Vec<String>,
    /// The first invariant that was broken.
    pub violation: Option<String>,
    cluster: ClusterName,
    random: TestRng,
    slowest_start: u64,
    began: Instant,
}

pub struct Host {
    connection: Connection,
    /// A copy of what the simulator has there, which is slow to ask.
    pub resident: Option<Resident>,
    pub off_until: Option<Instant>,
    /// Set while its service is starting.
    pub ready_at: Option<Instant>,
    pub cut_until: BTreeMap<Person, Instant>,
    /// When it last went down by itself.
    pub failed_at: Option<Instant>,
    /// When a start of its service last ended.
    pub came_up_at: Option<Instant>,
    pub lock: HostLock,
}

#[derive(Clone)]
pub struct Resident {
    pub identity: Identity,
    pub cluster_id: ClusterId,
    is_running: bool,
    starts_at_boot: bool,
}

pub fn after(seconds: u64) -> Instant {
    Instant::now() + Duration::from_secs(seconds)
}

impl Host {
    pub fn is_running(&self) -> bool {
        self.resident.as_ref().is_some_and(|node| node.is_running)
    }

    pub fn server(&self) -> Option<&Resident> {
        self.resident.as_ref().filter(|node| node.identity.role == Role::Server)
    }

    pub fn is_reached_by(&self, person: Person) -> bool {
        self.off_until.is_none() && self.cut_until.get(&person).is_none_or(|end| *end <= Instant::now())
    }
}

impl World {
    pub fn new(model: Model, hosts: impl Iterator<Item = HostKey>, timing: u8, slowest_start: u64) -> Self {
        let keys: BTreeSet<_> = hosts.collect();
        let nodes = keys.iter().enumerate().map(|(number, host)| node(&format!("w-{number}"), host.as_str(), ""));
        let config = Harness::new(&(cluster(1, 0) + &nodes.collect::<String>()), Model::default()).config;
        let hosts = config.nodes.values().filter(|node| keys.contains(&node.host)).map(|node| {
            let host = Host {
                connection: node.connection.clone(),
                resident: None,
                off_until: None,
                ready_at: None,
                cut_until: BTreeMap::new(),
                failed_at: None,
                came_up_at: None,
                lock: HostLock::default(),
            };
            (node.host.clone(), host)
        });
        let mut world = World {
            simulator: Simulator::new(model),
            hosts: hosts.collect(),
            cordoned: BTreeSet::new(),
            applies: 0,
            disruptions: BTreeMap::new(),
            trace: Vec::new(),
            violation: None,
            cluster: config.cluster.name.clone(),
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[timing; 32]),
            slowest_start,
            began: Instant::now(),
        };
        keys.iter().for_each(|host| world.reread(host));
        world
    }

    pub fn log(&mut self, line: String) {
        self.trace.push(format!("{:9.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    pub fn random_up_to(&mut self, most: u64) -> u64 {
        self.random.random_range(1..=most)
    }

    pub fn host(&mut self, host: &HostKey) -> &mut Host {
        self.hosts.get_mut(host).unwrap()
    }

    pub fn machine(&self, host: &HostKey) -> Machine {
        let seen = self.simulator.probe(&self.hosts[host].connection, None).now_or_never().unwrap();
        let mut machine = seen.known().unwrap().clone();
        if let (Ownership::Node(installation), Some(_)) = (&mut machine.ownership, self.hosts[host].ready_at) {
            installation.service = Service::Starting;
        }
        machine
    }

    /// Follows any change to the simulator's host.
    pub fn reread(&mut self, host: &HostKey) {
        let seen = self.simulator.probe(&self.hosts[host].connection, None).now_or_never().unwrap();
        self.host(host).resident = seen.known().unwrap().installation_of(&self.cluster).map(|installation| Resident {
            identity: installation.identity.clone(),
            cluster_id: installation.cluster_id.clone(),
            is_running: installation.service == Service::Running,
            starts_at_boot: installation.starts_at_boot,
        });
    }

    fn set(&mut self, host: &HostKey, condition: Condition) {
        self.log(format!("{host} is {condition:?}"));
        self.simulator.model().set(host, condition);
        self.host(host).ready_at = None;
        self.reread(host);
    }

    pub fn stop(&mut self, host: &HostKey) {
        self.set(host, Condition::Stopped);
    }

    pub fn wipe(&mut self, host: &HostKey) {
        self.set(host, Condition::Wiped);
        self.host(host).lock = HostLock::default();
    }

    /// The service is down until it has started.
    pub fn begin_start(&mut self, host: &HostKey) {
        self.stop(host);
        self.host(host).ready_at = Some(after(self.random_up_to(self.slowest_start)));
    }

    pub fn power_off(&mut self, host: &HostKey, seconds: u64) {
        self.stop(host);
        self.log(format!("{host} is off for {seconds} s"));
        let host = self.host(host);
        (host.off_until, host.lock) = (Some(after(seconds)), HostLock::default());
    }

    /// Lets happen what is due by now.
    pub fn catch_up(&mut self) {
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        let due = self.hosts.iter().filter(|(_, host)| is_due(host.off_until) || is_due(host.ready_at));
        for key in due.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let host = self.host(&key);
            let has_booted = host.off_until.take().is_some();
            host.ready_at = None;
            match host.resident.as_ref().is_some_and(|node| node.starts_at_boot) {
                true if has_booted => self.begin_start(&key),
                true => {
                    host.came_up_at = Some(Instant::now());
                    self.set(&key, Condition::Healthy);
                }
                false => {}
            }
        }
    }

    pub fn overview(&self) -> Overview {
        self.simulator.model().overview(&self.cluster, std::iter::empty())
    }

    /// The members of etcd, and whether each is up.
    pub fn voters(&self) -> Vec<(NodeName, bool)> {
        let Overview { etcd_members, nodes, .. } = self.overview();
        let names = etcd_members.iter().map(|name| name.parse::<NodeName>().unwrap());
        names.map(|name| (name.clone(), nodes.get(&name).is_some_and(|node| node.running))).collect()
    }

    pub fn has_api_for(&self, person: Person) -> bool {
        let voters = self.voters();
        voters.iter().filter(|(_, is_up)| *is_up).count() > voters.len() / 2
            && self
                .hosts
                .values()
                .any(|host| host.server().is_some() && host.is_running() && host.is_reached_by(person))
    }
}
