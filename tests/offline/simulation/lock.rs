//! A model of the lock on Linux servers, whose own code needs SSH and the wall clock.
//!
//! It only says where a run has the lock. Whether that is enough to disrupt a node is decided by the product's gate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::HostKey;
use tokio::time::Instant;

use super::client::Person;
use super::world::{World, after};

pub const HEARTBEAT: Duration = Duration::from_secs(3);
const SECONDS_OF_SILENCE: u64 = 25;

/// A host's side. A reboot clears it.
#[derive(Default)]
pub struct HostLock {
    /// The apply that holds it, and when it lapses.
    holder: Option<(usize, Instant)>,
    /// The last holder that looked at this host. Commands of any other are refused.
    fence: Option<usize>,
}

/// An apply's side.
pub struct Lease {
    apply: usize,
    person: Person,
    holds: BTreeMap<HostKey, Hold>,
    fenced: BTreeSet<HostKey>,
    is_usurped: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Held,
    Lapsed,
    Contested,
}

impl Lease {
    pub fn new(apply: usize, person: Person) -> Self {
        Lease { apply, person, holds: BTreeMap::new(), fenced: BTreeSet::new(), is_usurped: false }
    }

    fn ask(&self, world: &mut World, host: &HostKey) -> Hold {
        let host = world.host(host);
        if !host.is_reached_by(self.person) {
            return Hold::Lapsed;
        }
        if host.lock.holder.is_some_and(|(holder, end)| holder != self.apply && end > Instant::now()) {
            return Hold::Contested;
        }
        host.lock.holder = Some((self.apply, after(SECONDS_OF_SILENCE)));
        Hold::Held
    }

    pub fn take(&mut self, world: &mut World, server: &HostKey) -> Result<(), Failure> {
        let hold = self.ask(world, server);
        self.holds.insert(server.clone(), hold);
        match hold {
            Hold::Contested => Err(ErrorCode::Locked.because("the cluster is locked; wait for it to end")),
            Hold::Held | Hold::Lapsed => Ok(()),
        }
    }

    pub fn renew(&mut self, world: &mut World) {
        for host in self.holds.keys().cloned().collect::<Vec<_>>() {
            let is_kept = world.hosts[&host].lock.holder.is_some_and(|(holder, _)| holder == self.apply);
            self.is_usurped |=
                !is_kept && world.hosts[&host].is_reached_by(self.person) && self.is_fenced_off(world, &host);
            let hold = if self.is_usurped { Hold::Lapsed } else { self.ask(world, &host) };
            self.holds.insert(host, hold);
        }
    }

    pub fn release(&self, world: &mut World) {
        for host in world.hosts.values_mut().filter(|host| host.is_reached_by(self.person)) {
            host.lock.holder.take_if(|(holder, _)| *holder == self.apply);
        }
    }

    /// A probe shuts out former holders, and extends the lock to a server that has left the file.
    pub fn note_probe(&mut self, world: &mut World, host: &HostKey) {
        if self.is_held() && self.fenced.insert(host.clone()) {
            world.host(host).lock.fence = Some(self.apply);
        }
        if world.hosts[host].server().is_some() && !self.holds.contains_key(host) {
            self.holds.insert(host.clone(), self.ask(world, host));
        }
    }

    pub fn is_fenced_off(&self, world: &World, host: &HostKey) -> bool {
        world.hosts[host].lock.fence.is_some_and(|fence| fence != self.apply)
    }

    pub fn is_held(&self) -> bool {
        let has = |hold| self.holds.values().any(|other| *other == hold);
        has(Hold::Held) && !has(Hold::Contested)
    }

    pub fn require_no_usurper(&self) -> Result<(), Failure> {
        match self.is_usurped {
            true => Err(ErrorCode::LockLost.because("the cluster's lock was lost to another run")),
            false => Ok(()),
        }
    }

    pub fn unlocked_among(&self, world: &World, members: &[Member]) -> Vec<MemberId> {
        let held = self.holds.iter().filter(|(_, hold)| **hold == Hold::Held);
        let locked: Vec<_> =
            held.filter_map(|(host, _)| Some(&world.hosts[host].server()?.identity.kube_name)).collect();
        let unlocked = members.iter().filter(|member| member.node.as_ref().is_none_or(|name| !locked.contains(&name)));
        unlocked.map(|member| member.id).collect()
    }
}
