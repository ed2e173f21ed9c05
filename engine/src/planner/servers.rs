//! Puts all that touches etcd into one chain, leaving out any step that would cost the quorum.

use std::collections::{BTreeMap, BTreeSet};

use super::builder::{Builder, Index};
use super::cluster_state::{self, ClusterState};
use super::firewall::Firewalls;
use super::groups::{CurrentNode, Joiner, NodeGroups};
use super::joiner::JoinAction;
use super::proxies;
use super::removal::Removal;
use super::secrets_key::KeyChange;
use crate::config::Node;
use crate::observed::{ClusterView, Installation, Phase};
use crate::plan::{Action, Kind};
use crate::types::document::Binding;
use crate::types::failure::Failure;
use crate::types::names::{Identity, KubeName, NodeName, Role};
use crate::types::words;

pub struct ServerChain<'a> {
    groups: &'a NodeGroups<'a>,
    firewalls: &'a Firewalls<'a>,
    /// The voters as they will be at the chain's present end: each one's node, and whether it is up.
    voters: Vec<(Option<&'a KubeName>, bool)>,
    /// The API servers at the chain's present end, and whether each is up.
    api_servers: BTreeMap<&'a KubeName, bool>,
    tail: Vec<Index>,
    /// Servers that run an older release than agents may be given, at the chain's present end.
    older: BTreeSet<&'a KubeName>,
    unaddable: Option<&'a NodeName>,
    /// What agents wait for to have an API at all. `Err` says why there will be none.
    pub api: Result<Vec<Index>, Failure>,
    /// The step after which no server is older than the desired release.
    upgraded: Vec<Index>,
    /// The last step during which the API is down.
    pub outage: Vec<Index>,
    /// Set once the snapshot is planned that precedes all changes of release and membership.
    snapshot: Option<Index>,
    is_on_sqlite: bool,
    /// A rotation has taken its own snapshot.
    rotates_token: bool,
    /// Some nodes' proxies lack a server that is a member at the chain's present end.
    are_proxies_short: bool,
    /// Some nodes' proxies list a server that has left by the chain's present end.
    are_proxies_long: bool,
}

const LAST_API: &str = "it is the last server whose API answers; add another, or mend one, first";

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// A setting that all servers must share, in which this one differs from `node`.
fn mismatched_setting(server: &Installation, node: &Node) -> Option<String> {
    let differing = |binding| server.applied.differing(&node.rendered.configuration, binding);
    [Binding::Shared, Binding::FixedForCluster].into_iter().flat_map(differing).next().map(|key| key.to_owned())
}

impl<'a> ServerChain<'a> {
    /// Plans founding, repairs, joins and restarts.
    pub fn grow(
        groups: &'a NodeGroups<'a>,
        firewalls: &'a Firewalls<'a>,
        after: Vec<Index>,
        builder: &mut Builder,
    ) -> Self {
        let mut chain = ServerChain {
            groups,
            firewalls,
            voters: Vec::new(),
            api_servers: BTreeMap::new(),
            rotates_token: !after.is_empty()
                || groups.current_nodes.iter().any(|current| current.installation.awaits_restart),
            tail: after,
            snapshot: None,
            are_proxies_short: proxies::mend(groups, builder),
            are_proxies_long: false,
            is_on_sqlite: groups
                .observed
                .installations(&groups.desired.cluster.name)
                .any(|(_, installation)| installation.is_on_sqlite),
            older: BTreeSet::new(),
            unaddable: groups.unaddable.get(&Role::Server).copied(),
            api: Ok(Vec::new()),
            upgraded: Vec::new(),
            outage: Vec::new(),
        };
        match &groups.cluster_state {
            ClusterState::Unfounded => chain.bootstrap(builder),
            ClusterState::Silent { cause } => chain.revive(cause, builder),
            ClusterState::Answering(view) => chain.change(view, builder),
        }
        chain
    }

    fn joiners(&self) -> impl Iterator<Item = &'a Joiner<'a>> + use<'a> {
        self.groups.joiners.iter().filter(|joiner| joiner.node.identity.role == Role::Server)
    }

    fn current_nodes(&self) -> impl Iterator<Item = &'a CurrentNode<'a>> + use<'a> {
        self.groups.current_nodes.iter().filter(|current| current.node.identity.role == Role::Server)
    }

    fn leavers(&self) -> impl Iterator<Item = &'a Removal> + use<'a> {
        self.groups.leavers.iter().filter(|leaver| leaver.identity.role == Role::Server)
    }

    fn bootstrap(&mut self, builder: &mut Builder) {
        let has_begun = self.groups.observed.installations(&self.groups.desired.cluster.name).next().is_some();
        let members =
            self.joiners().filter(|joiner| joiner.node.identity.runs_etcd() && joiner.has_begun() == has_begun);
        let founder = members.min_by_key(|joiner| !joiner.node.identity.serves_api());
        let apis = self.joiners().filter(|joiner| !joiner.node.identity.runs_etcd());
        let first_api = founder
            .filter(|founder| founder.node.identity.serves_api())
            .or(apis.min_by_key(|joiner| !joiner.has_begun()));
        let Some((founder, first_api)) = founder.zip(first_api) else {
            let cause = match founder {
                Some(_) => "the first server runs only etcd, and no server with `only = \"control-plane\"` can join it",
                None => "no server is in a state to found the cluster",
            };
            self.joiners().for_each(|joiner| builder.block(&joiner.node.identity.name, cause));
            if self.groups.desired.with_role(Role::Server).all(|server| server.skip) {
                builder.block_cluster(cause);
            }
            self.api = Err(cause.into());
            return;
        };
        for former in self.joiners().filter_map(|joiner| joiner.former.as_ref()) {
            self.tail = former.add_to(builder, self.tail.clone(), true);
        }
        let mut made = Vec::new();
        // Machines that join by themselves have nothing to join yet, so they are made together. The founding
        // then sees for itself that no other server has data.
        for joiner in self.groups.joiners.iter().filter(|joiner| joiner.node.joins_at_boot()) {
            match (joiner.node.identity.role, &joiner.former) {
                (Role::Server, _) => made.extend(joiner.make(builder, &self.tail)),
                (Role::Agent, None) => _ = joiner.make(builder, &[]),
                (Role::Agent, Some(_)) => {}
            }
        }
        self.tail.extend(made);
        self.add_join(founder, |record| Action::InitServer { record }, builder);
        if first_api.target != founder.target {
            self.join(first_api, builder);
            self.tail = vec![founder.register(builder, &self.tail)];
        }
        self.api = Ok(self.tail.clone());
        for joiner in self.joiners().filter(|joiner| ![&founder.target, &first_api.target].contains(&&joiner.target)) {
            self.join(joiner, builder);
        }
    }

    /// With no answer from the cluster, all that is safe is to start what is stopped, all at once.
    fn revive(&mut self, cause: &str, builder: &mut Builder) {
        for server in self.current_nodes() {
            if !server.up {
                self.tail.extend(server.add_to(self.groups, builder, &self.firewalls.of(&server.node.identity.name)));
            } else if server.must_restart() {
                builder.block(&server.node.identity.name, format!("it cannot restart safely, because {cause}"));
            }
        }
        if self.tail.is_empty() {
            let remedies = cluster_state::remedies(self.groups.desired, self.groups.observed);
            builder.block_cluster([&[cause.to_owned()], &remedies[..]].concat().join("; "));
            self.api = Err(cause.into());
        } else {
            builder.mark_provisional(
                "the cluster is down, so this plan only starts it, and cannot see nodes that have left the file",
            );
            self.api = Ok(self.tail.clone());
        }
    }

    fn change(&mut self, view: &'a ClusterView, builder: &mut Builder) {
        self.voters = view.voters().map(|member| (member.node.as_ref(), member.healthy)).collect();
        self.api_servers = view.api_servers();
        self.note_older(view);
        let distribution = &self.groups.desired.distribution;
        if let Some(warning) = self
            .current_nodes()
            .find_map(|server| distribution.upgrade_warning(server.upgrades_from?, server.node.version))
        {
            builder.warn(warning);
        }
        let rotated = self.tail.clone();
        let (mut repairs, mut last_turn) = (Vec::new(), None);
        for server in self.current_nodes().filter(|server| !server.must_be_disrupted()) {
            let name = &server.node.identity;
            let mut after = [self.firewalls.of(&name.name), rotated.clone()].concat();
            after.extend(server.upgrades_from.and_then(|_| self.take_snapshot(builder)));
            let takes_turn = server.writes_files_in_turn(self.groups);
            after.extend(last_turn.filter(|_| takes_turn));
            let end = server.add_to(self.groups, builder, &after);
            last_turn = if takes_turn { end } else { last_turn };
            repairs.extend(end);
            if !server.up && (server.must_restart() || server.needs_start()) {
                self.mark_up(&name.kube_name);
                self.note_upgraded(&name.kube_name, repairs.clone());
            }
        }
        self.remove_strays(view, builder);
        let held = self.remove_dead(builder);
        self.tail.extend(repairs);

        let is_member = |joiner: &Joiner<'_>| {
            joiner.former.is_none() && view.members_of(&joiner.node.identity.kube_name).next().is_some()
        };
        let (resumed, mut new): (Vec<_>, Vec<_>) = self
            .joiners()
            .filter(|joiner| !joiner.moves() && !held.contains(&&joiner.node.identity.name))
            .partition(|joiner| is_member(joiner));
        for joiner in resumed {
            // Finishing its join may restart a server that already votes.
            match self.why_no_restart(&joiner.node.identity).filter(|_| view.is_up(&joiner.node.identity)) {
                Some(cause) => builder.block(&joiner.node.identity.name, cause),
                None => self.add_join(joiner, |record| Action::JoinServer { record }, builder),
            }
        }
        new.sort_by_key(|joiner| joiner.begun.is_none());

        let key_change = KeyChange::due(self.groups, view, builder);
        if key_change.is_some() {
            self.take_snapshot(builder);
        }

        // A server that already fails goes first, and the leader last, which costs one election.
        let mut restarts: Vec<_> = self.current_nodes().filter(|server| server.must_be_disrupted()).collect();
        let leads =
            |server: &CurrentNode<'_>| view.members_of(&server.node.identity.kube_name).any(|member| member.leader);
        // No kubelet may be newer than an API server. But a server without etcd needs a member that has the new token.
        let waits = |server: &Identity| if self.rotates_token { !server.runs_etcd() } else { !server.serves_api() };
        restarts.sort_by_key(|server| {
            (!server.needs_start(), !server.cordoned_by_us, waits(&server.node.identity), leads(server))
        });
        // Joining first gives the restarts more margin, but a joiner must find its peers like itself.
        let peers_must_change = restarts.iter().any(|server| {
            server.upgrades_from.is_some()
                || server.onto_etcd
                || self.rotates_token
                || mismatched_setting(server.installation, server.node).is_some()
        });
        if distribution.upgrades_control_planes_first() {
            self.upgrade_control_planes(&restarts, builder);
        }
        if peers_must_change {
            restarts.drain(..).for_each(|server| self.restart(server, builder));
        }
        new.into_iter().for_each(|joiner| self.join(joiner, builder));
        restarts.into_iter().for_each(|server| self.restart(server, builder));
        self.await_components(view, builder);
        if let Some(key_change) = key_change {
            self.tail = key_change.add_to(self.tail.clone(), builder);
            self.note_outage();
        }
    }

    fn take_snapshot(&mut self, builder: &mut Builder) -> Option<Index> {
        if self.snapshot.is_none() && self.groups.view().is_some() && !self.is_on_sqlite && !self.rotates_token {
            self.snapshot = Some(builder.add_loose(Action::Snapshot, "etcd", self.tail.clone()));
            self.tail = self.snapshot.into_iter().collect();
        }
        self.snapshot
    }

    /// A release that cannot be had should stop the upgrade before it has begun.
    fn stage_everywhere(&mut self, builder: &mut Builder) {
        let upgrading =
            self.groups.current_nodes.iter().filter(|current| current.up && current.upgrades_from.is_some());
        let unstaged: Vec<_> =
            upgrading.filter(|current| !builder.staged.contains_key(&current.node.identity.name)).collect();
        let steps: Vec<_> =
            unstaged.iter().filter_map(|current| current.preparation().stage(builder, Vec::new())).collect();
        self.tail.extend(builder.gather("staged", &steps));
    }

    /// The servers upgrade their add-ons. Those that were healthy must be so again before agents follow.
    fn await_components(&mut self, view: &ClusterView, builder: &mut Builder) {
        let is_kept = |name: &&String| !self.groups.desired.cluster.disable.contains(*name);
        let is_upgraded = |current: &CurrentNode<'_>| {
            current.upgrades_from.is_some() && !self.older.contains(&current.node.identity.kube_name)
        };
        let upgrades_servers = self.current_nodes().any(is_upgraded);
        // If only agents are left, an earlier run may have stopped at this very step.
        let resumes = !upgrades_servers
            && self.older.is_empty()
            && self.groups.current_nodes.iter().any(|current| current.up && current.upgrades_from.is_some());
        let awaited =
            view.components.iter().filter(|(_, is_healthy)| if resumes { !**is_healthy } else { **is_healthy });
        let names: Vec<String> = awaited.map(|(name, _)| name).filter(is_kept).cloned().collect();
        if !names.is_empty() && (upgrades_servers || resumes) {
            self.tail = vec![builder.add_loose(Action::AwaitComponents { names }, "cluster", self.tail.clone())];
            self.upgraded.extend(&self.tail);
        }
    }

    fn note_older(&mut self, view: &'a ClusterView) {
        let installations = self.groups.observed.installations(&self.groups.desired.cluster.name);
        let mut versions: BTreeMap<_, _> =
            view.servers().map(|name| (name, view.nodes.get(name).and_then(|node| node.version))).collect();
        for (_, server) in
            installations.filter(|(_, installation)| installation.is_server() && installation.cluster_id == view.id)
        {
            versions.entry(&server.identity.kube_name).and_modify(|version| *version = server.oldest_version());
        }
        let floor = self.groups.desired.oldest_server_version();
        let is_older = |version: Option<_>| version.is_some_and(|version| version < floor);
        self.older = versions.into_iter().filter(|(_, version)| is_older(*version)).map(|(name, _)| name).collect();
    }

    fn note_upgraded(&mut self, server: &KubeName, by: Vec<Index>) {
        if self.older.remove(server) {
            self.upgraded.extend(by);
        }
    }

    /// Dead members that belong to no node.
    fn remove_strays(&mut self, view: &'a ClusterView, builder: &mut Builder) {
        let is_joining =
            self.joiners().any(|joiner| joiner.begun.is_some_and(|installation| installation.phase == Phase::Joining));
        let is_known = |name: &KubeName| {
            view.nodes.contains_key(name)
                || view.records.values().any(|record| record.identity.kube_name == *name)
                || self.groups.desired.with_role(Role::Server).any(|server| server.identity.kube_name == *name)
        };
        for member in view.members.iter().filter(|member| !member.healthy) {
            if member.node.as_ref().map_or(!is_joining, |name| !is_known(name)) {
                self.take_snapshot(builder);
                let subject = member.node.as_ref().map_or(format!("{:x}", member.id.0), KubeName::to_string);
                let step = builder.add_loose(Action::RemoveMember { member: member.id }, &subject, self.tail.clone());
                self.tail = vec![builder.mark_repair(step, true)];
                self.are_proxies_long = true;
                self.voters.retain(|(node, up)| *up || *node != member.node.as_ref());
                member.node.iter().for_each(|name| self.note_upgraded(name, vec![step]));
            }
        }
    }

    /// A dead member goes before any other joins: it counts against the quorum and never for it.
    /// Returns the servers whose machines are not replaced, because the new ones could not join.
    fn remove_dead(&mut self, builder: &mut Builder) -> Vec<&'a NodeName> {
        let formers = self
            .joiners()
            .filter(|joiner| !joiner.moves())
            .filter_map(|joiner| Some((joiner.former.as_ref()?, Some(joiner))));
        let dead: Vec<_> =
            formers.chain(self.leavers().filter(|leaver| !leaver.up).map(|leaver| (leaver, None))).collect();
        let is_removed = |node| dead.iter().any(|(removal, _)| Some(&removal.identity.kube_name) == node);
        let stays_down = self.voters.iter().any(|&(node, up)| !up && !is_removed(node));
        let mut held = Vec::new();
        for (removal, successor) in dead {
            if stays_down && successor.is_some_and(|joiner| joiner.replaces) {
                let name = &removal.identity.name;
                builder.keep(name, "its machine is not replaced while another server is down; mend that one first");
                self.unaddable.get_or_insert(name);
                held.push(name);
            } else if self.is_only_way_in(&removal.identity) {
                builder.keep(&removal.identity.name, LAST_API);
                held.push(&removal.identity.name);
            } else {
                self.leave(removal, successor.is_some(), Vec::new(), builder);
            }
        }
        held
    }

    /// A server without etcd counts as down when only its kubelet is. If no other is up, its API is the one that answers.
    fn is_only_way_in(&self, server: &Identity) -> bool {
        let is_any_up = |view: &ClusterView| view.api_servers().into_values().any(|is_up| is_up);
        !server.runs_etcd() && !self.groups.view().is_some_and(is_any_up)
    }

    fn mark_up(&mut self, server: &'a KubeName) {
        self.voters.iter_mut().filter(|(node, _)| *node == Some(server)).for_each(|(_, up)| *up = true);
        self.api_servers.entry(server).and_modify(|up| *up = true);
    }

    fn voters_up(&self) -> usize {
        self.voters.iter().filter(|(_, up)| *up).count()
    }

    fn describe_down(&self) -> String {
        let down = self
            .voters
            .iter()
            .filter(|(_, up)| !up)
            .map(|(node, _)| node.map_or("an unnamed member", KubeName::as_str));
        format!("{} down", words::list(down, 5))
    }

    fn why_no_join(&self, joiner: &Joiner<'_>) -> Option<String> {
        if self.is_on_sqlite {
            return Some("the running server is on SQLite; keep it in the file until this one has joined".into());
        }
        if self.voters_up() < self.voters.len() && joiner.node.identity.runs_etcd() {
            return Some(format!(
                "etcd takes no new member with {}; mend that, or remove it from the file",
                self.describe_down()
            ));
        }
        let mut running = self.groups.observed.servers(&self.groups.desired.cluster.name);
        let differing = running.find_map(|(_, server)| mismatched_setting(server, joiner.node));
        let key = differing.filter(|_| self.groups.view().is_some() && self.current_nodes().next().is_none())?;
        Some(format!("`{key}` must match the running servers; change it in an apply of its own"))
    }

    fn join(&mut self, joiner: &'a Joiner<'a>, builder: &mut Builder) {
        match self.why_no_join(joiner) {
            None => self.add_join(joiner, |record| Action::JoinServer { record }, builder),
            Some(cause) => {
                builder.block(&joiner.node.identity.name, cause);
                self.unaddable.get_or_insert(&joiner.node.identity.name);
            }
        }
    }

    fn add_join(&mut self, joiner: &'a Joiner<'a>, action: JoinAction, builder: &mut Builder) {
        let name = &joiner.node.identity.kube_name;
        self.take_snapshot(builder);
        self.are_proxies_short |= !self.voters.is_empty();
        self.tail = vec![joiner.add_to(action, self.firewalls, builder, &self.tail)];
        self.voters.retain(|(node, _)| *node != Some(name));
        self.voters.extend(joiner.node.identity.runs_etcd().then_some((Some(name), true)));
        self.api_servers.extend(joiner.node.identity.serves_api().then_some((name, true)));
        self.note_upgraded(name, self.tail.clone());
    }

    /// Whether no API would answer without this server.
    fn is_last_api(&self, server: &Identity) -> bool {
        server.serves_api() && self.api_servers.iter().all(|(name, up)| !up || **name == server.kube_name)
    }

    fn why_no_restart(&self, server: &Identity) -> Option<String> {
        let (voters, left) = (self.voters.len(), self.voters_up().saturating_sub(1));
        if server.runs_etcd() && left < majority(voters) && voters > 2 {
            return Some(format!(
                "with {}, a restart would leave {left} of {voters} servers, which is no quorum",
                self.describe_down()
            ));
        }
        let others = words::list(self.api_servers.keys().filter(|name| ***name != server.kube_name), 5);
        (self.is_last_api(server) && !others.is_empty())
            .then(|| format!("with {others} down, a restart would leave no API"))
    }

    fn why_no_upgrade(&self, server: &CurrentNode<'_>) -> Option<String> {
        let is_in_turn = !self.rotates_token && !server.needs_start() && !server.cordoned_by_us;
        server.upgrades_from.filter(|_| is_in_turn && !server.node.identity.serves_api())?;
        let stays = |node: &&Identity| self.joiners().all(|joiner| joiner.node.identity != **node);
        let is_older =
            |node: &&Node| node.version < server.node.version || self.older.contains(&node.identity.kube_name);
        let nodes = self.groups.desired.nodes.values().filter(is_older).map(|node| &node.identity);
        let older = nodes.filter(|node| node.serves_api()).find(stays)?;
        Some(format!(
            "the server {} stays on an older release, and no kubelet may be newer than an API server",
            older.name
        ))
    }

    /// If only one server is behind, its restart does both halves.
    fn upgrade_control_planes(&mut self, restarts: &[&CurrentNode<'_>], builder: &mut Builder) {
        let may_upgrade = |server: &&&CurrentNode<'_>| {
            server.upgrades_from.is_some() && self.why_no_restart(&server.node.identity).is_none()
        };
        let upgrading: Vec<_> = restarts.iter().filter(may_upgrade).collect();
        let options = &self.groups.desired.options;
        let is_left_out = |server: &&&CurrentNode<'_>| !options.only.is_empty() && !server.node.is_selected_by(options);
        if upgrading.iter().any(is_left_out) && !upgrading.iter().all(is_left_out) {
            builder.warn(
                "with --only, a server's kubelet gets newer than other servers' API, which Kubernetes does not support",
            );
        }
        for server in upgrading.iter().filter(|server| upgrading.len() > 1 && !server.has_upgraded_control_plane()) {
            let node = &server.node.identity;
            self.take_snapshot(builder);
            if builder.checks && !server.cordoned_by_us && !server.needs_start() {
                self.tail = vec![builder.add(Action::Check, node, None, self.tail.clone())];
            }
            self.tail = vec![builder.add(Action::UpgradeControlPlane, node, Some(&server.target), self.tail.clone())];
        }
    }

    fn restart(&mut self, server: &CurrentNode<'_>, builder: &mut Builder) {
        if let Some(cause) = self.why_no_restart(&server.node.identity).or_else(|| self.why_no_upgrade(server)) {
            return builder.block(&server.node.identity.name, cause);
        }
        if server.upgrades_from.is_some() {
            self.stage_everywhere(builder);
            self.take_snapshot(builder);
            if self.is_on_sqlite {
                builder.warn("a server on SQLite has no snapshots; copy /var/lib/rancher/k3s/server/db first");
            }
        }
        if server.upgrades_system() {
            self.take_snapshot(builder);
        }
        self.is_on_sqlite &= !server.onto_etcd;
        // A server that hears no other would take the virtual address beside its holder.
        self.tail
            .extend(self.groups.desired.cluster.vip.iter().flat_map(|_| self.firewalls.of(&server.node.identity.name)));
        self.tail = server.add_to(self.groups, builder, &self.tail).into_iter().collect();
        self.note_upgraded(&server.node.identity.kube_name, self.tail.clone());
        if self.is_last_api(&server.node.identity) {
            self.outage = self.tail.clone();
        } else if server.node.identity.runs_etcd() {
            self.note_outage();
        }
    }

    fn note_outage(&mut self) {
        if self.voters.len() <= 2 {
            self.outage = self.tail.clone();
        }
    }

    fn leave(&mut self, removal: &Removal, stays_in_file: bool, also_after: Vec<Index>, builder: &mut Builder) {
        let name = &removal.identity.kube_name;
        if !removal.members.is_empty() {
            self.take_snapshot(builder);
            self.are_proxies_long = true;
        }
        self.tail = removal.add_to(builder, [self.tail.clone(), also_after].concat(), stays_in_file);
        self.voters.retain(|(node, _)| *node != Some(name));
        self.api_servers.remove(name);
        self.note_upgraded(name, self.tail.clone());
    }

    fn why_no_removal(&self, server: &Identity) -> Option<String> {
        let (voters, left) = (self.voters.len().saturating_sub(1), self.voters_up().saturating_sub(1));
        if server.runs_etcd() && voters == 0 {
            Some("it is the last server, which only `clusterplan destroy` removes; add another server first".into())
        } else if server.runs_etcd() && left < majority(voters) {
            Some(format!(
                "with {}, removing it would leave {left} of {voters} servers, which is no quorum",
                self.describe_down()
            ))
        } else {
            self.is_last_api(server).then(|| LAST_API.into())
        }
    }

    fn movers(&self) -> impl Iterator<Item = (&'a Joiner<'a>, &'a Removal)> + use<'a> {
        self.joiners().filter(|joiner| joiner.moves()).filter_map(|joiner| Some((joiner, joiner.former.as_ref()?)))
    }

    /// Whether a server that is about to leave runs an older release than new agents would.
    pub fn leavers_hold_up_agents(&self) -> bool {
        let mut leaving = self.leavers().chain(self.movers().map(|(_, former)| former));
        leaving.any(|leaver| self.older.contains(&leaver.identity.kube_name))
    }

    /// Plans the moves and removals of servers that are up.
    pub fn shrink(&mut self, agents_joined: Option<Index>, builder: &mut Builder) {
        let joined: Vec<Index> = agents_joined.into_iter().collect();
        for (joiner, former) in self.movers() {
            match self.why_no_removal(&former.identity).or_else(|| self.why_no_join(joiner)) {
                Some(cause) => builder.keep(&former.identity.name, cause),
                None => {
                    self.take_snapshot(builder);
                    self.announce_new_servers(builder);
                    self.are_proxies_short = true;
                    let after = [self.tail.clone(), joined.clone()].concat();
                    self.tail =
                        vec![joiner.add_move(|record| Action::JoinServer { record }, self.firewalls, builder, &after)];
                    self.note_upgraded(&former.identity.kube_name, self.tail.clone());
                }
            }
        }
        for leaver in self.leavers().filter(|leaver| leaver.up) {
            let waits = self.unaddable.map(|new| format!("it is not removed before {new} has been added"));
            match waits.or_else(|| self.why_no_removal(&leaver.identity)) {
                Some(cause) => builder.keep(&leaver.identity.name, cause),
                None => {
                    self.announce_new_servers(builder);
                    self.leave(leaver, false, joined.clone(), builder);
                }
            }
        }
    }

    /// No working server leaves before every node knows of those that have joined.
    fn announce_new_servers(&mut self, builder: &mut Builder) {
        if std::mem::take(&mut self.are_proxies_short) {
            let updates = proxies::update(self.groups, &self.tail, builder);
            self.tail.extend(builder.gather("proxies", &updates));
            self.are_proxies_long = false;
        }
    }

    /// Gives every node the final list of servers, if this plan changes that. It follows all the nodes' own operations.
    pub fn update_proxies(&self, builder: &mut Builder) {
        let has_joins = !builder.nodes_with(|kind| kind == Kind::JoinServer).is_empty();
        if self.are_proxies_long || (self.are_proxies_short && has_joins) {
            proxies::update(self.groups, &self.tail, builder);
        }
    }

    /// What waits for every change to the servers.
    pub fn end(&self) -> Vec<Index> {
        self.tail.clone()
    }

    /// What an agent waits for before it runs the desired release, or why it may not run it.
    pub fn upgraded(&self) -> Result<&[Index], Failure> {
        match (&self.groups.cluster_state, self.older.first()) {
            (ClusterState::Silent { cause }, _) => Err(cause.clone().into()),
            (_, Some(server)) => {
                Err(format!("the server {server} stays on an older release, and no agent may be newer").into())
            }
            (_, None) => Ok(&self.upgraded),
        }
    }
}
