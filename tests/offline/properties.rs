//! Random clusters, edits and failures. No valid edit is refused, every plan passes the checker, and
//! repeated applies converge.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::Duration;

use clusterplan_engine::check::check;
use clusterplan_engine::observed::Record;
use clusterplan_engine::plan::{Kind, Plan, Timings};
use clusterplan_engine::types::names::{HostKey, NodeName, OperationId, Role};
use clusterplan_providers::sim::Condition;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::harness::{Harness, seeded};

#[derive(Clone, Debug)]
pub enum Edit {
    AddServer,
    AddAgent,
    Remove(Index),
    Move(Index),
    Tune(Index),
    Label(Index),
    /// These two change a VM, and a host setting of any other node.
    Resize(Index),
    Reimage(Index),
    Rezone(Index, u8),
    Certificate,
    Token,
    SharedSetting,
    Patch,
    Minor,
    Budget(usize),
}

#[derive(Clone, Debug)]
enum Fault {
    Machine(Index, Condition),
    Operation(Index),
    Interrupt(usize),
}

#[derive(Clone, Debug, Default)]
struct Node {
    host: usize,
    zone: u8,
    tuning: usize,
    label: usize,
    size: usize,
    image: usize,
}

#[derive(Clone, Debug, Default)]
pub struct File {
    nodes: BTreeMap<String, Node>,
    counter: usize,
    certificate: usize,
    token: usize,
    shared: bool,
    version: (usize, usize),
    budget: usize,
    is_talos: bool,
    /// Some servers run only etcd, and some only the control plane.
    is_split: bool,
}

impl File {
    fn only(&self, name: &str) -> Option<&'static str> {
        let number: usize = name.strip_prefix("cp-").filter(|_| self.is_split)?.parse().ok()?;
        [Some("control-plane"), Some("etcd"), Some("control-plane"), Some("etcd"), None][number % 5]
    }

    /// A third of the nodes are hosts in maintenance mode.
    fn talos_text(&self) -> String {
        let nodes = self.nodes.iter().map(|(name, node)| {
            let role = if name.starts_with("cp") { "server" } else { "agent" };
            let machine = match node.host % 3 {
                0 => format!("host = \"host-{}\", talos.disk = \"/dev/sda\"", node.host),
                _ => format!(
                    "provider = \"metal3\", metal3 = {{ host = \"bm-{}\", image = \"https://example.com/{}.raw\", checksum = \"https://example.com/sums\" }}",
                    node.host, node.image
                ),
            };
            format!(
                "{name} = {{ role = \"{role}\", zone = \"z{}\", labels.n = {}, args.kubelet.v = {}, {machine}, \
                 talos.patches = [{{ machine.env.SIZE = \"{}\" }}] }}\n",
                node.zone, node.label, node.tuning, node.size
            )
        });
        format!(
            "cluster = {{ name = \"c\", distribution = \"talos\", version = \"v1.{}.{}\", endpoint = \"c\", tls_sans = [\"n{}\"] }}\n\
             talos.version = \"v1.12.{}\"\nmanagement = {{ kubeconfig = \"k\", namespace = \"n\" }}\nrollout.max_unavailable = {}\n\
             defaults.server.args.scheduler.profiling = {}\n[nodes]\n{}",
            self.version.0,
            self.version.1,
            self.certificate,
            self.token,
            self.budget + 1,
            self.shared,
            nodes.collect::<String>()
        )
    }

    pub fn text(&self) -> String {
        if self.is_talos {
            return self.talos_text();
        }
        let nodes = self.nodes.iter().map(|(name, node)| {
            let more = format!(
                "zone = \"z{}\", labels.n = {}, k3s.kubelet-arg = [\"v={}\"]",
                node.zone, node.label, node.tuning
            );
            let machine = match node.host % 3 {
                0 => format!(
                    "provider = \"lima\", lima = {{ network = \"bridged\", cpus = {}, image = \"i{}\" }}",
                    node.size + 1,
                    node.image
                ),
                _ => format!("packages = [\"p{}\"], sysctls.a = {}", node.image, node.size),
            };
            let only = self.only(name).map(|part| format!(", only = \"{part}\"")).unwrap_or_default();
            crate::support::node(name, &format!("host-{}", node.host), &format!("{more}, {machine}{only}"))
        });
        format!(
            "cluster = {{ name = \"c\", version = \"v1.{}.{}+k3s1\", tls_sans = [\"n{}\"], token.env = \"T{}\" }}\nrollout.max_unavailable = {}\n\
             defaults.server.k3s.disable-helm-controller = {}\n[nodes]\n{}",
            self.version.0,
            self.version.1,
            self.certificate,
            self.token,
            self.budget + 1,
            self.shared,
            nodes.collect::<String>()
        )
    }

    fn pick(&self, index: &Index) -> String {
        self.nodes.keys().nth(index.index(self.nodes.len())).unwrap().clone()
    }

    /// A valid edit keeps one of the running servers where it is, since a clone has no other way to
    /// find the cluster, and goes at most one minor version beyond `before`.
    pub fn change(&mut self, edit: &Edit, before: &File) {
        self.counter += 1;
        let counter = self.counter;
        let mut next = self.clone();
        let mut with = |index, change: &dyn Fn(&mut Node)| change(next.nodes.get_mut(&self.pick(index)).unwrap());
        match edit {
            Edit::Move(index) => with(index, &|node| node.host = counter),
            Edit::Tune(index) => with(index, &|node| node.tuning = counter),
            Edit::Resize(index) => with(index, &|node| node.size = counter),
            Edit::Reimage(index) => with(index, &|node| node.image = counter),
            Edit::Label(index) => with(index, &|node| node.label = counter),
            Edit::Rezone(index, zone) => with(index, &|node| node.zone = *zone),
            Edit::AddServer => {
                _ = next.nodes.insert(format!("cp-{counter}"), Node { host: counter, ..Node::default() })
            }
            Edit::AddAgent => {
                _ = next
                    .nodes
                    .insert(format!("w-{counter}"), Node { host: counter, zone: counter as u8 % 3, ..Node::default() })
            }
            Edit::Remove(index) => _ = next.nodes.remove(&self.pick(index)),
            Edit::Certificate => next.certificate = counter,
            Edit::Token => next.token = counter,
            Edit::SharedSetting => next.shared ^= true,
            Edit::Patch => next.version.1 += 1,
            Edit::Minor => next.version.0 = before.version.0 + 1,
            Edit::Budget(budget) => next.budget = *budget,
        }
        let stays = |(name, node): (&String, &Node)| {
            name.starts_with("cp")
                && next.nodes.get(name).is_some_and(|later| (later.host, later.image) == (node.host, node.image))
        };
        let one_stays_but = |part| before.nodes.iter().any(|node| self.only(node.0) != Some(part) && stays(node));
        if before.nodes.is_empty() || (one_stays_but("etcd") && one_stays_but("control-plane")) {
            *self = next;
        }
    }
}

pub fn edits() -> impl Strategy<Value = Edit> {
    let node = any::<Index>;
    prop_oneof![
        2 => Just(Edit::AddServer),
        2 => Just(Edit::AddAgent),
        4 => node().prop_map(Edit::Remove),
        2 => node().prop_map(Edit::Move),
        2 => node().prop_map(Edit::Tune),
        1 => node().prop_map(Edit::Label),
        3 => (node(), any::<bool>()).prop_map(|(node, anew)| if anew { Edit::Reimage(node) } else { Edit::Resize(node) }),
        1 => (node(), 0..3u8).prop_map(|(node, zone)| Edit::Rezone(node, zone)),
        5 => prop::sample::select(vec![Edit::Certificate, Edit::Token, Edit::SharedSetting, Edit::Patch, Edit::Minor]),
        1 => (0..3usize).prop_map(Edit::Budget),
    ]
}

fn faults() -> impl Strategy<Value = Fault> {
    let conditions = prop::sample::select(vec![Condition::Unreachable, Condition::Stopped, Condition::Wiped]);
    prop_oneof![
        2 => (any::<Index>(), conditions).prop_map(|(node, condition)| Fault::Machine(node, condition)),
        1 => any::<Index>().prop_map(Fault::Operation),
        1 => (1..12usize).prop_map(Fault::Interrupt),
    ]
}

fn checked_plan(harness: &Harness) -> Result<Plan, TestCaseError> {
    let (plan, observed) = harness.plan();
    let verdict = check(&plan, &harness.desired(&observed), &observed);
    prop_assert!(verdict.is_ok(), "{verdict:?}\n{}", outline(&plan));
    prop_assert!(plan.operations.iter().all(|operation| operation.kind() != Kind::InitServer), "{}", outline(&plan));
    Ok(plan)
}

pub fn outline(plan: &Plan) -> String {
    let steps = plan
        .operations
        .iter()
        .enumerate()
        .map(|(index, operation)| format!("{index} {} after {:?}\n", operation.id, operation.after));
    format!("{}{:#?}", steps.collect::<String>(), plan.blocked)
}

/// Wiping is left out where it would lose the cluster, or the file's only way to it.
fn may_wipe(harness: &Harness, name: &NodeName) -> bool {
    let (_, observed) = harness.plan();
    let Some(view) = observed.cluster.known() else { return false };
    let others = view
        .members
        .iter()
        .filter(|member| member.healthy && member.node.as_ref().is_some_and(|other| other.as_str() != name.as_str()));
    let others: Vec<_> =
        others.filter_map(|member| view.records.get(&member.node.as_ref()?.as_str().parse().ok()?)).collect();
    let is_declared = |record: &&Record| {
        harness.config.nodes.get(&record.identity.name).is_some_and(|node| node.host == record.place.key())
    };
    let api_servers = view.api_servers().into_iter().filter(|(other, is_up)| *is_up && other.as_str() != name.as_str());
    let mut api_servers = api_servers.filter_map(|(other, _)| view.records.get(&other.as_str().parse().ok()?));
    others.len() > view.members.len() / 2
        && others.iter().any(is_declared)
        && api_servers.any(|record| is_declared(&record))
}

fn round(harness: &Harness, names: &[NodeName], faults: &[Fault], parallelism: usize) -> Result<(), TestCaseError> {
    let cluster = &harness.config.cluster.name;
    prop_assert!(checked_plan(harness)?.blocked.is_empty(), "a valid edit is refused:\n{}", outline(&harness.plan().0));
    let mut hit = Vec::new();
    for fault in faults {
        let mut stop_after = None;
        match fault {
            Fault::Machine(index, condition) => {
                let name = index.get(names);
                let host = harness.backend.model().host_of(cluster, name).or(harness
                    .config
                    .nodes
                    .get(name)
                    .map(|node| node.host.clone()));
                if let Some(host) = host.filter(|_| *condition != Condition::Wiped || may_wipe(harness, name)) {
                    harness.backend.model().set(&host, *condition);
                    hit.push((name.clone(), host));
                }
            }
            Fault::Operation(index) => {
                let plan = checked_plan(harness)?;
                let failing = (!plan.operations.is_empty()).then(|| index.get(&plan.operations));
                if let Some((operation, node)) =
                    failing.and_then(|operation| Some((operation, operation.node.as_ref()?)))
                {
                    harness.backend.model().fail(operation.id.clone());
                    hit.push((node.name.clone(), HostKey::new("elsewhere")));
                }
            }
            Fault::Interrupt(count) => stop_after = Some(*count),
        }
        let (plan, had_quorum) = (checked_plan(harness)?, harness.plan().1.cluster.known().is_some());
        let run = harness.execute(&plan, parallelism, stop_after);
        let is_injected =
            |cause: &str| cause.contains("simulated failure") || cause.contains("not begun") || !had_quorum;
        prop_assert!(
            run.failed.iter().all(|(_, failure)| is_injected(&failure.cause)),
            "{:?}\n{}",
            run.failed,
            outline(&plan)
        );
        prop_assert!(
            !had_quorum || harness.plan().1.cluster.known().is_some(),
            "the quorum was lost:\n{}",
            outline(&plan)
        );
    }

    for (name, host) in hit {
        harness.backend.model().set(&host, Condition::Healthy);
        harness.backend.model().clear_failures(&name);
    }
    let mut plan = checked_plan(harness)?;
    for _ in 0..2 {
        if plan.provisional {
            let run = harness.execute(&plan, parallelism, None);
            prop_assert!(run.is_complete(), "{run:?}\n{}", outline(&plan));
            plan = checked_plan(harness)?;
        }
    }
    let run = harness.execute(&plan, parallelism, None);
    prop_assert!(run.is_complete() && plan.blocked.is_empty(), "{run:?}\n{}", outline(&plan));
    let rest = checked_plan(harness)?;
    prop_assert!(
        rest.operations.is_empty() && rest.blocked.is_empty() && rest.drift.is_empty(),
        "{}\nafter\n{}",
        outline(&rest),
        outline(&plan)
    );

    let overview = harness.backend.model().overview(cluster, harness.config.nodes.keys());
    prop_assert!(overview.nodes.keys().eq(harness.config.nodes.keys()));
    prop_assert!(
        overview.nodes.values().all(|node| node.running && node.version == Some(harness.config.cluster.version))
    );
    prop_assert!(
        overview
            .etcd_members
            .iter()
            .eq(harness.desired(&harness.plan().1).etcd_servers().map(|server| server.identity.name.as_str()))
    );
    Ok(())
}

#[test]
fn a_stop_after_any_operation_of_a_build_an_upgrade_or_a_removal_is_picked_up() {
    let built = crate::support::cluster(3, 2);
    let (upgraded, shrunk) = (built.replace("v1.34", "v1.35"), crate::support::cluster(1, 1));
    let (empty, running) = (Harness::new(&built, Default::default()), Harness::applied(&built));
    for (before, file) in [(&empty, &built), (&running, &upgraded), (&running, &shrunk)] {
        let (plan, _) = before.edited(file).plan();
        for stop in 1..plan.operations.len() {
            let harness = before.edited(file);
            harness.execute(&plan, 1, Some(stop));
            let (rest, observed) = harness.plan();
            assert!(
                check(&rest, &harness.desired(&observed), &observed).is_ok()
                    && harness.execute(&rest, 1, None).is_complete()
            );
            let (left, observed) = harness.plan();
            let view = observed.cluster.known().unwrap();
            assert!(
                left.operations.is_empty() && view.nodes.values().all(|node| !node.cordoned_by_us),
                "{}",
                outline(&left)
            );
            assert_eq!(view.members.len(), harness.desired(&harness.plan().1).with_role(Role::Server).count());
        }
    }
}

#[test]
fn a_limit_on_parallelism_makes_a_plan_take_longer() {
    let (plan, _) = Harness::applied(&crate::support::cluster(1, 0)).edited(&crate::support::cluster(1, 8)).plan();
    let timings = Timings::new(plan.operations.iter().map(|operation| {
        let seconds = if operation.kind() == Kind::JoinAgent { 10 } else { 0 };
        (OperationId::new(format!("{}/other", operation.kind())), Duration::from_secs(seconds))
    }));
    let seconds = |limit| plan.duration(&timings, NonZeroUsize::new(limit).unwrap()).unwrap().as_secs();
    assert_eq!([1, 2, 32].map(seconds), [80, 40, 10]);
}

pub fn built(servers: usize, agents: usize, is_talos: bool) -> File {
    let mut file = File { version: (30, 0), is_talos, ..File::default() };
    for edit in std::iter::repeat_n(Edit::AddServer, servers).chain(std::iter::repeat_n(Edit::AddAgent, agents)) {
        file.change(&edit, &File::default());
    }
    file
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn renames_add_nothing_else_to_a_plan_and_survive_a_stop(
        (servers, agents, is_talos, stop) in (1..=3usize, 0..=4usize, any::<bool>(), 1..12usize),
        edits in prop::collection::vec(edits(), 0..5),
    ) {
        let before = built(servers, agents, is_talos);
        let mut file = before.clone();
        edits.iter().for_each(|edit| file.change(edit, &before));
        let running = Harness::applied(&before.text());
        let plain = running.edited(&file.text());
        let stays = |name: &NodeName| running.config.nodes.get(name).is_some_and(|old| {
            old.machine_spec.is_none() && old.host == plain.config.nodes[name].host
        });
        let names: Vec<_> = plain.config.nodes.keys().filter(|name| stays(name)).collect();
        let text = names.iter().fold(file.text(), |text, name| {
            text.replace(&format!("\n{name} = {{ "), &format!("\n{name}-new = {{ was = '{name}', "))
        });
        let renamed = running.edited(&text);
        let plan = checked_plan(&renamed)?;
        let ids = |plan: &Plan| -> BTreeSet<_> {
            plan.operations.iter().map(|operation| operation.id.as_str().replace("-new", "")).collect()
        };
        let mut expected = ids(&plain.plan().0);
        expected.extend(names.iter().map(|name| format!("rename/{name}")));
        prop_assert_eq!(ids(&plan), expected);

        let run = renamed.execute(&plan, 2, Some(stop));
        prop_assert!(run.failed.iter().all(|(_, failure)| failure.cause.contains("not begun")), "{run:?}");
        for _ in 0..3 {
            let rest = checked_plan(&renamed)?;
            prop_assert!(rest.blocked.is_empty() && renamed.execute(&rest, 2, None).is_complete(), "{}", outline(&rest));
        }
        prop_assert!(checked_plan(&renamed)?.operations.is_empty());
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn applies_converge_safely(
        (servers, agents, parallelism, is_talos) in (1..=5usize, 0..=6usize, 1..=8usize, prop::bool::weighted(0.3)),
        is_split in prop::bool::weighted(0.4),
        rounds in prop::collection::vec((prop::collection::vec(edits(), 0..6), prop::collection::vec(faults(), 0..4)), 1..4),
    ) {
        let is_split = is_split && !is_talos;
        let mut file = File { is_split, ..built(servers + usize::from(is_split), agents, is_talos) };
        let mut harness = Harness::applied(&file.text());
        for (edits, faults) in rounds {
            let before = file.clone();
            edits.iter().for_each(|edit| file.change(edit, &before));
            harness = harness.edited(&file.text());
            let names: Vec<NodeName> = before.nodes.keys().chain(file.nodes.keys()).map(|name| name.parse().unwrap()).collect();
            round(&harness, &names, &faults, parallelism)?;
        }
    }
}
