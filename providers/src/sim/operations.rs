//! What each operation does to the model. A real cluster's rules are enforced here, whatever the plan says.

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Installation, KubeNode, MemberId, Ownership, Record, Rename, Seen, Service};
use clusterplan_engine::offline;
use clusterplan_engine::plan::{Action, Kind, Operation, StackStep};
use clusterplan_engine::types::document::Binding;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, HostKey, Role, StackName};

use super::model::{Cluster, Model, Runner, SimulatedHost, SimulatedMember};

fn require(condition: bool, otherwise: &str) -> Result<(), Failure> {
    if condition { Ok(()) } else { Err(Failure::new(otherwise)) }
}

impl Model {
    pub(super) fn run(&mut self, operation: &Operation, desired: &Desired) -> Result<(), Failure> {
        require(!self.failing.contains(&operation.id), "simulated failure; `sim set NODE healthy` clears it")?;
        match (&operation.action, operation.node.as_ref().and_then(|node| desired.nodes.get(&node.name))) {
            (Action::CreateMachine { settings }, Some(node)) => return self.provide(node, settings, true),
            (Action::StartMachine { settings }, Some(node)) => return self.provide(node, settings, false),
            (Action::Stack { name, step }, _) => return self.change_stack(name, step, desired),
            (Action::DeleteMachine { instance }, _) => self.delete_instance(&instance.key()),
            _ => {}
        }
        let Some(target) = &operation.target else { return self.change_cluster(operation) };
        require(
            !target.machine.is_unmade() || self.instances.contains_key(&target.host),
            "the machine has not been made",
        )?;
        let host = self.host_mut(&target.host);
        require(host.reachable, "the host is unreachable")?;
        require(
            host.machine.id == target.machine || target.machine.is_unmade(),
            "another machine answers at this address than was planned for",
        )?;
        if let Some((node, installation)) = operation.node.as_ref().zip(host.installation()) {
            let marked = &installation.identity.name;
            let is_renamed = matches!(&operation.action, Action::Rename { former } if former.contains(marked));
            require(*marked == node.name || is_renamed, "the host is now another node")?;
        }
        let result = self.change_cluster(operation).and_then(|()| self.change_host(operation, &target.host, desired));
        self.note_state(&target.host);
        result
    }

    fn change_cluster(&mut self, operation: &Operation) -> Result<(), Failure> {
        let (name, kube_name) = operation.node.as_ref().map(|node| (&node.name, &node.kube_name)).unzip();
        match &operation.action {
            Action::Drain { .. } | Action::Uncordon => {
                let cluster = self.writable()?;
                if let Some((_, node)) = kube_name.and_then(|name| cluster.nodes.get_mut(name)) {
                    node.cordoned_by_us = operation.action != Action::Uncordon;
                }
            }
            Action::UpdateNode { record } => self.writable()?.update(record),
            Action::RemoveMember { member } => self.remove_member(*member)?,
            Action::DeleteNode { .. } => {
                let cluster = self.writable()?;
                require(
                    cluster.members.iter().all(|member| member.node.as_ref() != kube_name),
                    "the Node's etcd member is still there",
                )?;
                kube_name.and_then(|name| cluster.nodes.remove(name));
            }
            Action::RewriteSecrets { .. } => _ = self.writable()?,
            Action::Snapshot => _ = self.save_snapshot("pre-change")?,
            Action::DeleteRecords => {
                let cluster = self.writable()?;
                (cluster.records, cluster.revision, cluster.progress, cluster.stacks.inventories) = Default::default();
            }
            Action::DeleteRecord => {
                let cluster = self.writable()?;
                name.and_then(|name| cluster.records.remove(name));
            }
            _ => {}
        }
        Ok(())
    }

    fn change_stack(&mut self, name: &StackName, step: &StackStep, desired: &Desired) -> Result<(), Failure> {
        let (ledger, stack) = (&mut self.writable()?.stacks, desired.stacks.get(name));
        match (step, stack) {
            (StackStep::Prune { doomed, forgotten, ends, .. }, _) => {
                ledger.prune(name, doomed.keys(), forgotten, *ends)
            }
            (StackStep::Replace(doomed), _) => ledger.prune(name, doomed.keys(), &[], false),
            (StackStep::Define(chosen) | StackStep::Apply(chosen), Some(stack)) => {
                ledger.apply(name, stack, |object| chosen.contains_key(&object.id), |_| true, desired.key());
                if matches!(step, StackStep::Apply(_)) && !stack.waits {
                    ledger.settle(name);
                }
            }
            _ => ledger.settle(name),
        }
        Ok(())
    }

    fn remove_member(&mut self, member: MemberId) -> Result<(), Failure> {
        let rest: Vec<&SimulatedMember> = self.readable()?.members.iter().filter(|other| other.id != member).collect();
        let up = rest.iter().filter(|member| self.is_up(&member.runner)).count();
        require(up > rest.len() / 2, "etcd refuses, because the other members would have no quorum")?;
        self.writable()?.members.retain(|other| other.id != member);
        Ok(())
    }

    fn change_host(&mut self, operation: &Operation, key: &HostKey, desired: &Desired) -> Result<(), Failure> {
        let declared = operation.node.as_ref().and_then(|node| desired.nodes.get(&node.name));
        let declared = || declared.ok_or_else(|| Failure::new("the node is not in the cluster file"));
        let host = self.host_mut(key);
        let machine = &mut host.machine;
        if machine.ownership == Ownership::Nobody
            && matches!(
                operation.action,
                Action::InstallDeps { .. }
                    | Action::ConfigureHost { .. }
                    | Action::OpenFirewall { .. }
                    | Action::StageBinary
            )
        {
            machine.ownership = Ownership::Prepared(desired.cluster.name.clone());
        }
        match &operation.action {
            Action::InstallDeps { packages, .. } => machine.meet(packages.iter().cloned()),
            Action::ConfigureHost { meet, undo } => {
                [&mut machine.met, &mut machine.ours]
                    .into_iter()
                    .for_each(|set| set.retain(|need| !undo.contains(need)));
                machine.meet(meet.iter().cloned());
            }
            Action::UpdateMachine { settings } => {
                host.restarts += 1;
                self.provide(declared()?, settings, false)?;
            }
            Action::Reboot { only_if_needed } if !only_if_needed || machine.wants_reboot => {
                host.restarts += 1;
                host.machine.meet(declared()?.needs.iter().filter(|need| need.is_installed()).cloned());
                self.boot(key);
            }
            Action::OpenFirewall { rules, .. } => machine
                .firewall
                .iter_mut()
                .flat_map(|firewall| [&mut firewall.open, &mut firewall.ours])
                .for_each(|set| set.extend(rules)),
            Action::CloseFirewall { rules, .. } => {
                machine
                    .firewall
                    .iter_mut()
                    .flat_map(|firewall| [&mut firewall.open, &mut firewall.ours])
                    .for_each(|set| set.retain(|rule| !rules.contains(rule)));
            }
            Action::StageBinary => _ = machine.staged.insert(declared()?.version),
            Action::InitServer { record } => {
                let record = &Record { machine: machine.id.clone(), ..*record.clone() };
                let begun = host.installation().map(|installation| installation.cluster_id.clone());
                let id = begun.unwrap_or_else(|| ClusterId::new(format!("simulated-{}", self.next_id())));
                self.join(declared()?, record, id, desired)?;
            }
            Action::JoinServer { record } | Action::JoinAgent { record } => {
                let record = &Record { machine: machine.id.clone(), ..*record.clone() };
                let id = self.admit(declared()?, record)?;
                let generation = self.generation_of_members();
                let peer = self.running_servers(self.readable()?).next().cloned();
                self.join(declared()?, record, id, desired)?;
                if operation.kind() == Kind::JoinServer {
                    peer.map(|peer| self.host_mut(key).take_keys_of(&peer)).transpose()?;
                    let machine = &mut self.host_mut(key).machine;
                    (machine.generation, machine.restore) = (generation, None);
                }
            }
            Action::Start => host.change(|installation| {
                (installation.service, installation.starts_at_boot) = (Service::Running, true)
            })?,
            Action::Restart { .. } => self.restart(declared()?, desired)?,
            Action::UpgradeControlPlane => {
                let version = declared()?.version;
                host.change(|installation| installation.binary_version = Some(version))?;
            }
            Action::UpdateNode { record } => host.change(|installation| installation.protect = record.protect)?,
            Action::Rename { former } => {
                let name = operation.subject()?.name.clone();
                let rename = Rename { name, machine: machine.id.clone(), former: former.clone() };
                host.change(|installation| installation.identity.name = rename.name.clone())?;
                rename.move_record(&mut self.writable()?.records);
            }
            Action::MarkProtection { protect } => host.change(|installation| installation.protect = *protect)?,
            Action::RemoveMember { .. } | Action::DeleteNode { .. } => host.change(|installation| {
                (installation.service, installation.starts_at_boot) = (Service::Stopped, false)
            })?,
            Action::WriteFiles => {
                let files = &declared()?.rendered.files;
                host.change(|installation| {
                    (installation.files, installation.files_on_disk) = (files.clone(), files.clone())
                })?;
            }
            Action::RotateToken => {
                let token = declared()?.rendered.token.clone();
                host.change(|installation| (installation.token, installation.awaits_restart) = (token, true))?;
            }
            &Action::ChangeKeys { step, key } => host.change(|installation| {
                let keyring = installation.secrets_keys().known().map(|keyring| keyring.after(step, key));
                installation.keyring = keyring.map(Seen::Known);
            })?,
            Action::Adopt { .. } => {
                return Err(Failure::new("the simulator cannot see into a node that is not yet adopted"));
            }
            Action::Release => {
                let what = "has a K3s that clusterplan has released (simulated)".into();
                machine.ownership = Ownership::Unmanaged { what, is_marked: false };
            }
            Action::MarkRestore { intent } => {
                machine.restore = Some(intent.clone());
                host.installation_mut().into_iter().for_each(|installation| installation.starts_at_boot = false);
            }
            Action::Stop => {
                host.installation_mut().into_iter().for_each(|installation| installation.service = Service::Stopped)
            }
            Action::ResetServer { record } => self.reset(declared()?, record, desired)?,
            Action::Rejoin { record } => {
                self.readable()?;
                self.rejoin(declared()?, record, desired)?;
            }
            Action::EndRestore => machine.restore = None,
            Action::Uninstall { rejoins } => {
                (machine.ownership, host.restarts) = (Ownership::Nobody, 0);
                (machine.restore, machine.generation, machine.revision) = Default::default();
                machine.staged.clear();
                if !rejoins {
                    machine.met = &machine.met - &std::mem::take(&mut machine.ours);
                    if let Some(firewall) = &mut machine.firewall {
                        firewall.open = &firewall.open - &std::mem::take(&mut firewall.ours);
                    }
                }
            }
            Action::CreateMachine { .. }
            | Action::StartMachine { .. }
            | Action::DeleteMachine { .. }
            | Action::RunScript
            | Action::Reboot { .. }
            | Action::Check
            | Action::Snapshot
            | Action::RewriteSecrets { .. }
            | Action::AwaitComponents { .. }
            | Action::DeleteRecords
            | Action::StageSnapshot
            | Action::UpdateProxy
            | Action::Drain { .. }
            | Action::Uncordon
            | Action::DeleteRecord
            | Action::Stack { .. }
            | Action::Barrier => {}
        }
        Ok(())
    }

    fn running_servers<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Installation> {
        cluster.members.iter().filter(|member| self.is_up(&member.runner)).filter_map(|member| match &member.runner {
            Runner::Machine(host, _) => self.hosts.get(host)?.installation(),
            Runner::Unseen { .. } => None,
        })
    }

    fn require_no_older_server(&self, node: &Node) -> Result<(), Failure> {
        let Some(cluster) = self.current.as_ref().and_then(|id| self.clusters.get(id)) else { return Ok(()) };
        let is_newer = self.running_servers(cluster).any(|server| server.applied_version < Some(node.version));
        require(node.identity.role == Role::Server || !is_newer, "the agent would be newer than a server")
    }

    fn admit(&self, node: &Node, record: &Record) -> Result<ClusterId, Failure> {
        let (cluster, name) = (self.readable()?, &node.identity.kube_name);
        let own = Runner::Machine(node.host.clone(), record.machine.clone());
        require(
            cluster.nodes.get(name).is_none_or(|(runner, _)| *runner == own),
            "the node's password is another machine's",
        )?;
        self.require_no_older_server(node)?;
        if node.identity.runs_etcd() {
            let others = || cluster.members.iter().filter(|member| member.runner != own);
            require(
                others().all(|member| member.node.as_ref() != Some(name)),
                "etcd already has a member of this name",
            )?;
            require(others().all(|member| self.is_up(&member.runner)), "etcd takes no new member while one is down")?;
        }
        if node.identity.role == Role::Server {
            let matches = |server: &Installation| {
                [Binding::Shared, Binding::FixedForCluster]
                    .iter()
                    .all(|binding| server.applied.differing(&node.rendered.configuration, *binding).is_empty())
            };
            require(self.running_servers(cluster).any(matches), "its settings match no running server's")?;
        }
        self.current.clone().ok_or_else(|| Failure::new("there is no cluster"))
    }

    pub(super) fn join(
        &mut self,
        node: &Node,
        record: &Record,
        id: ClusterId,
        desired: &Desired,
    ) -> Result<(), Failure> {
        self.host_mut(&node.host).install(node, id.clone(), desired)?;
        let (name, runner) = (&node.identity.kube_name, Runner::Machine(node.host.clone(), record.machine.clone()));
        let member = SimulatedMember { id: MemberId(self.next_id()), node: Some(name.clone()), runner: runner.clone() };
        let cluster = self.clusters.entry(id.clone()).or_default();
        if node.identity.runs_etcd() && cluster.members.iter().all(|member| member.runner != runner) {
            cluster.members.push(member);
        }
        cluster.nodes.entry(name.clone()).or_insert((runner, KubeNode::default())).1.version = Some(node.version);
        cluster.update(record);
        self.current = Some(id);
        Ok(())
    }

    fn restart(&mut self, node: &Node, desired: &Desired) -> Result<(), Failure> {
        let host = self.host_mut(&node.host);
        let installed = host.installation().cloned().ok_or_else(|| Failure::new("nothing is installed"))?;
        let runner = Runner::Machine(node.host.clone(), host.machine.id.clone());
        if installed.applied_version != Some(node.version) {
            self.require_no_older_server(node)?;
        }
        let host = self.host_mut(&node.host);
        host.install(node, installed.cluster_id.clone(), desired)?;
        host.change(|installation| {
            (installation.protect, installation.phase, installation.token) =
                (installed.protect, installed.phase, installed.token.clone())
        })?;
        host.take_keys_of(&installed)?;
        host.restarts += 1;
        let cluster = self.clusters.entry(installed.cluster_id).or_default();
        cluster.nodes.entry(node.identity.kube_name.clone()).or_insert((runner, KubeNode::default())).1.version =
            Some(node.version);
        Ok(())
    }
}

impl SimulatedHost {
    fn change(&mut self, change: impl FnOnce(&mut Installation)) -> Result<(), Failure> {
        self.installation_mut().map(change).ok_or_else(|| Failure::new("nothing is installed"))
    }

    /// A restart or a join brings no new key for Secrets.
    fn take_keys_of(&mut self, source: &Installation) -> Result<(), Failure> {
        self.change(|installation| {
            installation.keyring = None;
            if installation.encrypts_secrets() && installation.secrets_keys() != source.secrets_keys() {
                installation.keyring = Some(source.secrets_keys());
            }
        })
    }

    fn install(&mut self, node: &Node, cluster_id: ClusterId, desired: &Desired) -> Result<(), Failure> {
        let version = node.version;
        require(node.rendered.system.is_some() || self.machine.staged.contains(&version), "the release is not staged")?;
        require(self.machine.own_needs.is_subset(&self.machine.met), "packages are missing")?;
        self.machine.staged = [version].into();
        self.machine.ownership = Ownership::Node(Box::new(offline::installation(desired, node, cluster_id)));
        Ok(())
    }
}

impl Cluster {
    fn update(&mut self, record: &Record) {
        let former = self.records.insert(record.identity.name.clone(), record.clone());
        let Some((_, node)) = self.nodes.get_mut(&record.identity.kube_name) else { return };
        if let Some(former) = former {
            node.labels.retain(|key, _| !former.labels.contains_key(key));
            node.taints.retain(|taint| !former.taints.contains(taint));
        }
        node.annotations = record.annotations.clone();
        node.labels.extend(record.labels.clone());
        node.taints.extend(record.taints.clone());
    }
}
