//! What goes wrong, through no fault of the product.

use clusterplan_engine::types::names::{HostKey, Role};

use super::client::Person;
use super::cluster_file::{ClusterFile, is_server};
use super::world::{World, after};

#[derive(Clone, Debug)]
pub enum Fault {
    Interrupt,
    /// The process ends at once, and its servers notice only the silence.
    Kill,
    LostRequest,
    /// The request takes effect, and is reported as failed.
    LostReply,
    Mishap(Mishap),
}

/// Hosts are given by position. Without `seconds`, it lasts until a printed remedy has it mended.
#[derive(Clone, Debug)]
pub enum Mishap {
    ServiceStops {
        host: usize,
    },
    PowerFails {
        host: usize,
        seconds: Option<u64>,
    },
    /// Between the first person and these hosts.
    Partition {
        hosts: Vec<usize>,
        seconds: Option<u64>,
    },
    Reinstalled {
        host: usize,
    },
}

const FOR_GOOD: u64 = 365 * 86_400;

impl Mishap {
    pub fn strike(&self, world: &mut World) {
        match self {
            Mishap::ServiceStops { host } => {
                let host = world.host_at(*host);
                world.note_failure(&host);
                world.stop(&host);
            }
            Mishap::PowerFails { host, seconds } => {
                let host = world.host_at(*host);
                world.note_failure(&host);
                world.power_off(&host, seconds.unwrap_or(FOR_GOOD));
            }
            Mishap::Partition { hosts, seconds } => {
                for host in hosts {
                    let host = world.host_at(*host);
                    world.cut(Person::First, &host, seconds.unwrap_or(FOR_GOOD));
                }
            }
            Mishap::Reinstalled { host } => {
                let host = world.host_at(*host);
                // While members come and go, the loss of any server may be the loss of the cluster.
                if world.hosts[&host].resident.as_ref().is_some_and(|node| node.identity.role == Role::Agent) {
                    world.wipe(&host);
                }
            }
        }
    }

    /// As [`strike`](Self::strike), but a cluster that is whole can also lose one of three or more servers.
    pub fn strike_before_apply(&self, world: &mut World, file: &ClusterFile) {
        if let Mishap::Reinstalled { host } = self {
            let (host, voters) = (world.host_at(*host), world.voters());
            let is_whole = voters.len() >= 3 && voters.iter().all(|(_, is_up)| *is_up);
            if is_whole && host.as_str() != file.nodes[&file.fixed_server] {
                return world.wipe(&host);
            }
        }
        self.strike(world);
    }
}

impl World {
    /// The rival alone reaches the first servers, and the first person alone the others.
    pub fn divide_servers(&mut self, file: &ClusterFile, for_rival: usize) {
        for (position, (_, host)) in file.nodes.iter().filter(|(name, _)| is_server(name)).enumerate() {
            let excluded = if position < for_rival { Person::First } else { Person::Rival };
            self.cut(excluded, &HostKey::new(host.as_str()), FOR_GOOD);
        }
    }

    fn cut(&mut self, person: Person, host: &HostKey, seconds: u64) {
        self.log(format!("{person:?} cannot reach {host} for {seconds} s"));
        self.host(host).cut_until.insert(person, after(seconds));
    }

    fn host_at(&self, position: usize) -> HostKey {
        self.hosts.keys().nth(position % self.hosts.len()).unwrap().clone()
    }

    fn note_failure(&mut self, host: &HostKey) {
        if self.hosts[host].is_running() {
            self.host(host).failed_at = Some(after(0));
        }
    }
}
