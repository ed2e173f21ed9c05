//! The rollout's order, in a few sentences. What they say of pace and overlap is read from the graph.

use fixedbitset::FixedBitSet;

use crate::plan::{Action, Kind, Operation, Plan, awaited_among};
use crate::types::names::Role;
use crate::types::options::Goal;
use crate::types::words;

/// The verb for one node and for several, if the operation is a milestone.
fn verbs(operation: &Operation) -> Option<(&'static str, &'static str)> {
    Some(match operation.kind() {
        Kind::InitServer => ("founds the cluster", "found the cluster"),
        Kind::JoinServer | Kind::JoinAgent => ("joins", "join"),
        Kind::Start | Kind::StartMachine => ("starts", "start"),
        Kind::UpdateMachine | Kind::Reboot => ("reboots", "reboot"),
        Kind::Restart => ("restarts", "restart"),
        Kind::UpgradeControlPlane => ("upgrades its control plane", "upgrade their control planes"),
        Kind::DeleteNode => ("leaves", "leave"),
        Kind::Snapshot => ("is snapshotted", ""),
        Kind::AwaitComponents => ("must be healthy", ""),
        Kind::ApplyStack => ("is applied", "are applied"),
        Kind::PruneStack => ("is pruned", "are pruned"),
        Kind::AddKey => ("learns the new key", "learn the new key"),
        Kind::UseKey => ("encrypts with the new key", "encrypt with the new key"),
        Kind::RewriteSecrets => ("is stored again", ""),
        Kind::RetireKeys => ("drops the former key", "drop the former key"),
        Kind::Stop => ("stops", "stop"),
        Kind::ResetServer => ("is reset", ""),
        Kind::Rejoin => ("rejoins", "rejoin"),
        _ => return None,
    })
}

/// The most earlier stages that a stage names one by one.
const MAX_NAMED: usize = 3;

struct Milestone<'a> {
    index: usize,
    subject: &'a str,
    kind: Kind,
    verbs: (&'static str, &'static str),
    role: Role,
    is_repair: bool,
}

fn milestone(plan: &Plan, index: usize) -> Option<Milestone<'_>> {
    let operation = &plan.operations[index];
    let verbs = match plan.goal {
        Goal::Destroy if !plan.provisional => ("is wiped", "are wiped"),
        _ => verbs(operation)?,
    };
    let (role, subject) = match (&operation.node, operation.kind()) {
        (Some(node), _) => (node.role, node.name.as_str()),
        _ if let Action::Stack { name, .. } = &operation.action => (Role::Server, name.as_str()),
        (None, Kind::Snapshot) => (Role::Server, "etcd"),
        (None, Kind::RewriteSecrets) => (Role::Server, "every Secret"),
        (None, Kind::AwaitComponents) => (Role::Server, "the packaged components"),
        (None, _) => return None,
    };
    Some(Milestone { index, subject, kind: operation.kind(), verbs, role, is_repair: operation.repair })
}

/// A stage begins after all those above it have ended, but for those that it says it may overlap with.
pub fn stages(plan: &Plan) -> Vec<String> {
    let sequence = plan.sequence();
    let milestones: Vec<_> = sequence.iter().filter_map(|&index| milestone(plan, index)).collect();
    let positions: Vec<_> = milestones.iter().map(|milestone| milestone.index).collect();
    let awaited = awaited_among(&plan.operations, sequence, &positions);
    let awaited: Vec<&FixedBitSet> = positions.iter().map(|&position| &*awaited[position]).collect();
    // The number of the stage of each milestone so far.
    let mut numbers = Vec::new();
    let stages = milestones.chunk_by(|a, b| (a.verbs, a.role, a.is_repair) == (b.verbs, b.role, b.is_repair));
    let sentences = stages.zip(1..).map(|(stage, number)| {
        let awaited = &awaited[numbers.len()..][..stage.len()];
        let Milestone { subject, verbs: (one, many), .. } = stage[0];
        let what = match stage.len() {
            1 => format!("{subject} {one}"),
            _ => {
                let names = words::list(stage.iter().map(|milestone| milestone.subject), 5);
                format!("{names} {many}, {}", pace(stage, width(awaited, numbers.len()), plan.goal))
            }
        };
        let sentence = what + &overlap(awaited, &numbers).unwrap_or_default();
        numbers.extend(std::iter::repeat_n(number, stage.len()));
        sentence
    });
    sentences.collect()
}

/// Lays a stage's milestones, which are numbered from `first`, in chains. No more than one of each runs at a time.
fn width(awaited: &[&FixedBitSet], first: usize) -> usize {
    let (mut ends, mut chains) = (FixedBitSet::new(), 0);
    for (awaited, number) in awaited.iter().zip(first..) {
        match (&ends & awaited).maximum() {
            Some(end) => ends.remove(end),
            None => chains += 1,
        }
        ends.grow_and_insert(number);
    }
    chains
}

fn pace(stage: &[Milestone<'_>], width: usize, goal: Goal) -> String {
    let Milestone { kind, is_repair, .. } = stage[0];
    let spends_budget = !is_repair && goal == Goal::Converge && kind != Kind::JoinAgent;
    match width {
        _ if matches!(kind, Kind::ApplyStack | Kind::PruneStack) => "as `depends_on` allows".into(),
        1 => "one at a time".into(),
        _ if width == stage.len() && !spends_budget => "together".into(),
        _ => format!("up to {width} at a time"),
    }
}

/// Names the earlier stages that some of this one does not wait for. `numbers` has the stage of each earlier milestone.
fn overlap(awaited: &[&FixedBitSet], numbers: &[usize]) -> Option<String> {
    let mut missed = FixedBitSet::with_capacity(numbers.len());
    missed.insert_range(..);
    awaited.iter().for_each(|milestones| missed.intersect_with(milestones));
    missed.toggle_range(..);
    let unawaited = || missed.ones().map(|milestone| numbers[milestone]);
    let mut previous = None;
    let stages: Vec<_> =
        unawaited().filter(|&stage| previous.replace(stage) != Some(stage)).take(MAX_NAMED + 1).collect();
    let (last, others) = stages.split_last()?;
    let which = match others {
        [] => format!("stage {last}"),
        _ if stages.len() <= MAX_NAMED => format!("stages {} and {last}", words::list(others, MAX_NAMED)),
        [first, ..] => format!("some of stages {first} to {}", unawaited().next_back()?),
    };
    Some(format!(" (may overlap with {which})"))
}
