//! Plans broken by hand, one safety rule at a time. The checker must catch each.

use clusterplan_engine::check::{Rule, check};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{ClusterView, Machine, Observed, Outage, Ownership, Seen};
use clusterplan_engine::plan::{Action, Operation, Plan};
use clusterplan_engine::types::names::{HostKey, KubeName, MachineId, OperationId};
use clusterplan_engine::types::options::{Goal, PlanOptions, Restore};
use clusterplan_providers::sim::{Condition, Model};

use crate::encryption::ON;
use crate::harness::Harness;
use crate::kubeadm::kubeadm;
use crate::split_roles::split;
use crate::support::{VERSION, cluster, node};

struct Case {
    desired: Desired,
    plan: Plan,
    observed: Observed,
}

impl Case {
    fn of(harness: Harness) -> Self {
        let (plan, observed) = harness.plan();
        check(&plan, &harness.desired(&observed), &observed).unwrap();
        Case { desired: harness.desired(&observed), plan, observed }
    }

    fn edit(before: &str, after: &str) -> Self {
        Case::of(Harness::applied(before).edited(after))
    }

    fn position(&self, id: &str) -> usize {
        self.plan
            .operations
            .iter()
            .position(|operation| operation.id.as_str() == id)
            .unwrap_or_else(|| panic!("no {id}"))
    }

    fn change(mut self, id: &str, change: impl FnOnce(&mut Operation)) -> Self {
        let position = self.position(id);
        change(&mut self.plan.operations[position]);
        self
    }

    fn unchain(self, id: &str) -> Self {
        self.change(id, |operation| operation.after.clear())
    }

    fn omit(self, id: &str) -> Self {
        self.change(id, |operation| {
            (operation.action, operation.node, operation.target) = (Action::Barrier, None, None)
        })
    }

    /// The plan stays, and the world turns out to be another.
    fn given(mut self, change: impl FnOnce(&mut Observed)) -> Self {
        change(&mut self.observed);
        self
    }

    fn with_down(self, server: &str) -> Self {
        self.given(|observed| {
            let Seen::Known(view) = &mut observed.cluster else { panic!("no cluster") };
            view.members.iter_mut().find(|member| member.node.as_ref().unwrap().as_str() == server).unwrap().healthy =
                false;
        })
    }

    fn for_file(self, cluster_file: &str) -> Self {
        Case { desired: Harness::new(cluster_file, Default::default()).desired(&self.observed), ..self }
    }

    #[track_caller]
    fn breaks(self, rule: Rule, words: &str) {
        let violations = check(&self.plan, &self.desired, &self.observed).expect_err("the checker let it pass");
        assert!(
            violations.iter().any(|violation| violation.rule == rule && violation.message.contains(words)),
            "{violations:#?}"
        );
    }
}

fn with_view(case: Case, change: impl FnOnce(&mut ClusterView)) -> Case {
    case.given(|observed| {
        let Seen::Known(view) = &mut observed.cluster else { panic!("no cluster") };
        change(view);
    })
}

fn tuned(file: &str) -> String {
    file.replace("[defaults]", "[defaults]\nk3s.debug = true")
}

fn restart(servers: usize, agents: usize) -> Case {
    Case::edit(&cluster(servers, agents), &tuned(&cluster(servers, agents)))
}

fn upgrade() -> Case {
    Case::edit(&cluster(3, 2), &cluster(3, 2).replace(VERSION, "v1.35.0+k3s1"))
}

#[test]
fn a_malformed_graph() {
    restart(3, 0)
        .change("restart/cp-2", |operation| operation.after = vec![2])
        .breaks(Rule::WellFormed, "waits for itself");
    restart(3, 0)
        .change("restart/cp-2", |operation| operation.after = vec![9])
        .breaks(Rule::WellFormed, "not in the plan");
    restart(3, 0)
        .change("restart/cp-2", |operation| operation.id = OperationId::new("restart/cp-3"))
        .breaks(Rule::WellFormed, "twice");
    upgrade().unchain("uncordon/w-2").breaks(Rule::WellFormed, "in order");
}

#[test]
fn rule_1_quorum() {
    restart(3, 0).unchain("restart/cp-3").breaks(Rule::Quorum, "one at a time");
    Case::edit(&cluster(1, 0), &cluster(3, 0)).unchain("join-server/cp-3").breaks(Rule::Quorum, "one at a time");
    restart(3, 0).omit("restart/cp-3").with_down("cp-3").breaks(Rule::Quorum, "without a quorum");
    Case::edit(&cluster(3, 0), &cluster(2, 0)).with_down("cp-2").breaks(Rule::Quorum, "without a quorum");
}

#[test]
fn rule_2_agent_budget() {
    restart(1, 3).unchain("restart/w-3").breaks(Rule::AgentBudget, "2 agents could be out at once");
    // Waiting for the restart is not enough: the agent is out until it is uncordoned.
    let case = upgrade();
    let early = case.position("restart/w-1");
    case.change("drain/w-2", |operation| operation.after = vec![early]).breaks(Rule::AgentBudget, "2 agents");

    let wide = format!("rollout.max_unavailable = 2\n{}", cluster(1, 2));
    let zoned = tuned(&wide).replace("w-2.example.com\"", "w-2.example.com\", zone = \"b\"");
    Case::edit(&wide, &tuned(&wide)).for_file(&zoned).breaks(Rule::AgentBudget, "one zone at a time");
}

#[test]
fn rule_3_versions() {
    upgrade().unchain("drain/w-1").breaks(Rule::Versions, "no agent may be newer");
    upgrade().omit("restart/cp-3").breaks(Rule::Versions, "newer than the server cp-3");
    upgrade().for_file(&cluster(3, 2).replace(VERSION, "v1.34.2+k3s9")).breaks(Rule::Versions, "downgrade");
    upgrade().for_file(&cluster(3, 2).replace(VERSION, "v1.36.0+k3s1")).breaks(Rule::Versions, "skips a minor");
    let shared = cluster(2, 0).replace("[defaults]", "[defaults]\nk3s.embedded-registry = true");
    Case::edit(&cluster(1, 0), &shared).unchain("join-server/cp-2").breaks(Rule::Versions, "must match");
}

#[test]
fn an_etcd_server_that_is_upgraded_before_an_api_server() {
    let upgrade = || Case::edit(&split(1, 2), &split(1, 2).replace(VERSION, "v1.35.0+k3s1"));
    upgrade().unchain("restart/cp-e1").breaks(Rule::Versions, "no kubelet may be newer than an API server");
    upgrade().omit("restart/cp-a2").breaks(Rule::Versions, "restart/cp-e1 would be newer than the API server cp-a2");
}

#[test]
fn rule_4_removal_order() {
    let swap = || Case::edit(&cluster(1, 1), &(cluster(1, 0) + &node("w-2", "new", "")));
    swap().unchain("drain/w-1").breaks(Rule::RemovalOrder, "added before");
    swap().omit("drain/w-1").breaks(Rule::RemovalOrder, "without being drained");
    swap().omit("delete-node/w-1").breaks(Rule::RemovalOrder, "Node stays");
    swap().unchain("delete-record/w-1").breaks(Rule::RemovalOrder, "step by step");
    let shrink = || Case::edit(&cluster(3, 0), &cluster(2, 0));
    shrink().omit("remove-member/cp-3").breaks(Rule::RemovalOrder, "etcd member stays");
    shrink().unchain("uninstall/cp-3").breaks(Rule::RemovalOrder, "step by step");
    Case::edit(&cluster(3, 0), &cluster(4, 0)).with_down("cp-2").breaks(Rule::RemovalOrder, "dead member");
}

#[test]
fn rule_5_founding() {
    let new = || Case::of(Harness::new(&cluster(2, 1), Model::default()));
    let existing = Harness::applied(&cluster(2, 1)).plan().1;
    let at = |name: &str| HostKey::new(format!("{name}.example.com"));
    new()
        .given(|observed| drop(observed.hosts.insert(at("cp-2"), Seen::Unknown { cause: String::new() })))
        .breaks(Rule::Founding, "cp-2 is unknown");
    new()
        .given(|observed| drop(observed.hosts.insert(at("w-1"), existing.hosts[&at("w-1")].clone())))
        .breaks(Rule::Founding, "w-1 already belongs");
    let mut clone = existing.machine(&at("w-1")).unwrap().clone();
    clone.ownership = Ownership::Unmanaged { what: String::new(), is_marked: true };
    new()
        .given(|observed| drop(observed.hosts.insert(at("w-1"), Seen::Known(clone))))
        .breaks(Rule::Founding, "w-1.example.com may");
    new().unchain("join-agent/w-1").breaks(Rule::Founding, "no cluster to join");
    new().omit("init-server/cp-1").breaks(Rule::Founding, "no cluster to join");
}

#[test]
fn rule_6_ownership() {
    let each_machine = |change: fn(&mut Machine)| {
        restart(1, 0).given(|observed| {
            observed.hosts.values_mut().for_each(|seen| {
                if let Seen::Known(machine) = seen {
                    change(machine)
                }
            })
        })
    };
    each_machine(|machine| machine.id = MachineId::new("clone")).breaks(Rule::Ownership, "another machine");
    each_machine(|machine| machine.ownership = Ownership::Unmanaged { what: String::new(), is_marked: false })
        .breaks(Rule::Ownership, "not this node's");
    each_machine(|machine| machine.ownership = Ownership::Prepared("other".parse().unwrap()))
        .breaks(Rule::Ownership, "not this node's");
    restart(1, 0).given(|observed| observed.hosts.clear()).breaks(Rule::Ownership, "unknown");
    restart(1, 0)
        .for_file(&cluster(1, 0).replace("[defaults]", "[defaults]\nskip = true"))
        .breaks(Rule::Ownership, "skipped");
    Case::edit(&cluster(1, 1), &cluster(1, 0)).for_file(&cluster(1, 1)).breaks(Rule::Ownership, "still names");
}

#[test]
fn rule_7_protection() {
    let shrink = || Case::edit(&cluster(2, 0), &cluster(1, 0));
    with_view(shrink(), |view| view.records.values_mut().for_each(|record| record.protect = true))
        .breaks(Rule::Protection, "protected");
    with_view(shrink(), |view| drop(view.members.remove(0))).breaks(Rule::Protection, "last server");
}

#[test]
fn a_providers_machines() {
    let vms = |more: &str| {
        cluster(3, 1).replace(
            "[defaults]",
            &format!("[defaults]\nprovider = \"lima\"\nlima = {{ network = \"bridged\"{more} }}"),
        )
    };
    let replace = || Case::edit(&vms(""), &vms(", image = \"debian-13\""));
    replace().unchain("create-machine/w-1").breaks(Rule::Ownership, "makes a machine that exists");
    replace().unchain("install-deps/w-1").breaks(Rule::Ownership, "before it is made");
    replace().omit("create-machine/w-1").breaks(Rule::Ownership, "still names");
    replace().given(|observed| observed.instances.clear()).breaks(Rule::Ownership, "not this cluster's");
    replace().omit("drain/w-1").breaks(Rule::RemovalOrder, "without being drained");
    Case::edit(&vms(""), &vms(", cpus = 9")).unchain("drain/cp-3").breaks(Rule::Quorum, "one at a time");
}

#[test]
fn a_machine_that_should_not_have_been_chosen_to_go() {
    let pool = |count: usize, more: &str| {
        let file = cluster(1, 0)
            .replace("[defaults]", &format!("{more}\n[defaults]\nprovider = \"lima\"\nlima.network = \"bridged\""));
        format!("{file}[pools.w]\nrole = \"agent\"\ncount = {count}\n")
    };
    let fall = |view: &mut ClusterView, name: &str, outage| {
        let node = view.nodes.get_mut(&name.parse::<KubeName>().unwrap()).unwrap();
        (node.ready, node.outage) = (false, outage);
    };
    with_view(Case::edit(&pool(3, ""), &pool(2, "")), |view| fall(view, "w-1", None))
        .breaks(Rule::Choice, "w-3 works and is removed, while w-1 is down and stays");

    let remedy = || {
        let harness = Harness::applied(&pool(2, "[remediation]\nafter = \"10m\""));
        let host = harness.desired(&harness.plan().1).nodes.values().last().unwrap().host.clone();
        harness.backend.model().set(&host, Condition::Unreachable);
        Case::of(harness)
    };
    with_view(remedy(), |view| fall(view, "w-2", Some(Outage { seconds: 599, after_seconds: 0 })))
        .breaks(Rule::Choice, "w-2 gets a new machine");
    remedy().for_file(&pool(2, "")).breaks(Rule::Choice, "w-2 gets a new machine");
}

#[test]
fn a_token_or_a_restore_out_of_order() {
    let token = || Case::edit(&cluster(3, 1), &cluster(3, 1).replace("[defaults]", "token.env = \"T\"\n[defaults]"));
    token().unchain("restart/cp-2").breaks(Rule::Versions, "former token");

    let restore_of = |file: &str, leader: &str| {
        let harness = Harness::applied(file);
        let source = Restore::Server(leader.parse().unwrap());
        let (_, observed) = harness.plan();
        let desired = Desired::new(
            &harness.config,
            Goal::Restore,
            &PlanOptions { restore: Some(source), ..PlanOptions::default() },
            &observed,
        );
        Case { plan: clusterplan_engine::planner::plan(&desired, &observed), desired, observed }
    };
    restore_of(&split(3, 2), "cp-e1").omit("stop/cp-a2").breaks(Rule::Restore, "cp-a2 would run");
    let restore = || restore_of(&cluster(3, 1), "cp-1");
    restore().unchain("stop/cp-2").breaks(Rule::Restore, "marked before any stops");
    restore().unchain("reset-server/cp-1").breaks(Rule::Restore, "stops before one is reset");
    restore().omit("stop/cp-3").breaks(Rule::Restore, "cp-3 would run");
    restore().unchain("rejoin/cp-3").breaks(Rule::Quorum, "one at a time");
}

#[test]
fn a_machine_that_joins_as_it_boots_waits_for_its_turn() {
    let file = crate::talos::example();
    Case::of(Harness::new(&file, Model::default())).unchain("init-server/cp-1").breaks(Rule::Founding, "unknown");
    let grown = format!("{file}[pools.more]\nrole = \"server\"\ncount = 2\nmetal3.selector.kind = \"small\"\n");
    Case::edit(&file, &grown).unchain("create-machine/more-2").breaks(Rule::RemovalOrder, "joins as it boots");
}

#[test]
fn a_rename_of_the_wrong_node() {
    let renamed = tuned(&cluster(1, 2)).replace("w-1 = { ", "web = { was = 'w-1', ");
    let rename = || Case::edit(&cluster(1, 2), &renamed);
    let record_as = |from: &'static str, to: &'static str| {
        with_view(rename(), |view| {
            let record = view.records[&from.parse().unwrap()].clone();
            view.records.insert(to.parse().unwrap(), record);
        })
    };
    rename().omit("rename/web").breaks(Rule::Ownership, "not this node's");
    rename().unchain("restart/web").breaks(Rule::Ownership, "another name until then");
    rename().for_file(&renamed.replace("was", "node_name")).breaks(Rule::Ownership, "that `was` does not name");
    let former = ["w-1", "w-2"].map(|name| name.parse().unwrap()).into();
    rename()
        .change("rename/web", |operation| operation.action = Action::Rename { former })
        .breaks(Rule::Ownership, "still in use");
    record_as("w-2", "web").breaks(Rule::Ownership, "another node's name");
    record_as("w-2", "w-1").breaks(Rule::Ownership, "another node's record");
}

#[test]
fn a_key_for_secrets_that_changes_out_of_turn() {
    let file = |settings: &str| format!("{settings}\n{}", kubeadm(3, 0));
    let rotation = || Case::edit(&file(ON), &file(&format!("{ON}api.secrets_key = 2")));
    for omitted in ["add-key/cp-3", "use-key/cp-2", "rewrite-secrets/etcd"] {
        rotation().omit(omitted).breaks(Rule::Encryption, "some server cannot read");
    }
    rotation().omit("snapshot/etcd").breaks(Rule::Encryption, "follows no snapshot");
    rotation().unchain("rewrite-secrets/etcd").breaks(Rule::Encryption, "one step at a time");
    rotation().with_down("cp-2").breaks(Rule::Quorum, "without a quorum");
    Case::edit(&file(""), &file(ON)).omit("restart/cp-2").breaks(Rule::Encryption, "before cp-2 runs with encryption");
}

#[test]
fn a_kubelet_that_is_upgraded_before_another_servers_control_plane() {
    let before = crate::talos::example();
    let upgrade = || Case::edit(&before, &before.replace("v1.34.3", "v1.35.0"));
    upgrade().unchain("drain/cp-2").breaks(Rule::Versions, "no kubelet may be newer");
    upgrade().omit("upgrade-control-plane/cp-3").breaks(Rule::Versions, "after another server's kubelet");
}
