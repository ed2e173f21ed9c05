//! What a report says of its stages is true of the plan's graph, for random clusters and edits.

use std::collections::{BTreeMap, BTreeSet};

use clusterplan_engine::plan::Plan;
use clusterplan_engine::report::{Basis, Inputs, Report, node_changes};
use clusterplan_engine::types::options::Reboot;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::harness::{Harness, seeded};
use crate::properties::{built, edits, outline};

/// The most of `steps` that can run at once: by Dilworth's theorem, their number less the largest matching.
fn most_at_once(steps: &[usize], ancestors: &[BTreeSet<usize>]) -> usize {
    fn pair(step: usize, edges: &Edges, next: &mut BTreeMap<usize, usize>, tried: &mut BTreeSet<usize>) -> bool {
        edges[&step].iter().any(|&earlier| {
            let is_free = tried.insert(earlier)
                && next.get(&earlier).copied().is_none_or(|rival| pair(rival, edges, next, tried));
            is_free.then(|| next.insert(earlier, step)).is_some()
        })
    }
    type Edges = BTreeMap<usize, Vec<usize>>;
    let earlier = |step: usize| steps.iter().copied().filter(|other| ancestors[step].contains(other)).collect();
    let (edges, mut next): (Edges, _) = (steps.iter().map(|&step| (step, earlier(step))).collect(), BTreeMap::new());
    steps.iter().filter(|&&step| !pair(step, &edges, &mut next, &mut BTreeSet::new())).count()
}

/// Reads the stages as a person would, and holds each claim against the graph.
fn stages_are_true(harness: &Harness, plan: &Plan) -> Result<(), TestCaseError> {
    let observed = harness.plan().1;
    let inputs = Inputs {
        desired: &harness.desired(&observed),
        observed: &observed,
        workloads: &Default::default(),
        renderings: &Default::default(),
        overwrites: &Default::default(),
        basis: Basis::Machines,
        simulated: true,
    };
    let order = Report::new(plan, Default::default(), node_changes(plan, &inputs), &inputs).order;
    let mut ancestors: Vec<BTreeSet<usize>> = Vec::new();
    for operation in &plan.operations {
        let all = operation.after.iter().flat_map(|&earlier| ancestors[earlier].iter().copied().chain([earlier]));
        ancestors.push(all.collect());
    }
    let named = "init-server join-server join-agent start start-machine update-machine reboot restart delete-node \
                 snapshot await-components upgrade-control-plane";
    let mut steps = (0..plan.operations.len())
        .filter(|&index| named.split(' ').any(|kind| kind == plan.operations[index].kind().to_string()));
    let numbers = |text: &str| text.split([' ', ',', ')']).filter_map(|word| word.parse().ok()).collect::<Vec<usize>>();
    let mut stages: Vec<Vec<usize>> = Vec::new();
    for sentence in &order {
        let context = format!("{sentence}\n{order:#?}\n{}", outline(plan));
        let (what, overlap) = sentence.split_once(" (may overlap with ").unwrap_or((sentence, ""));
        let (subjects, pace) = what.rsplit_once(", ").unwrap_or((what, "one at a time"));
        let stage: Vec<_> =
            steps.by_ref().take(subjects.split(", ").count() + numbers(subjects).iter().sum::<usize>()).collect();
        for (subject, &step) in subjects.split(", ").zip(&stage) {
            let node = plan.operations[step].node.as_ref();
            prop_assert!(node.is_none_or(|node| subject.split(' ').next() == Some(node.name.as_str())), "{context}");
        }
        let width = most_at_once(&stage, &ancestors);
        match pace {
            "one at a time" => prop_assert_eq!(width, 1, "{}", context),
            "together" => prop_assert_eq!(width, stage.len(), "{}", context),
            _ => prop_assert!(width > 1 && width <= numbers(pace)[0], "{context}"),
        }
        let is_over =
            |earlier: &[usize]| stage.iter().all(|step| earlier.iter().all(|other| ancestors[*step].contains(other)));
        let open: Vec<usize> = (1..=stages.len()).filter(|number| !is_over(&stages[number - 1])).collect();
        match overlap.starts_with("some of") {
            true => prop_assert!(open.len() > 3 && numbers(overlap) == [open[0], open[open.len() - 1]], "{context}"),
            false => prop_assert_eq!(numbers(overlap), open, "{}", context),
        }
        stages.push(stage);
    }
    prop_assert_eq!(steps.next(), None);
    Ok(())
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn stages_say_truly_what_overlaps(
        (servers, agents, is_talos, reboots) in (1..=5usize, prop_oneof![9 => 0..=8usize, 1 => 40..=70usize], any::<bool>(), any::<bool>()),
        edits in prop::collection::vec(edits(), 0..8),
        rewirings in prop::collection::vec((any::<Index>(), any::<Index>()), 1..6),
    ) {
        let before = built(servers, agents, is_talos);
        let mut file = before.clone();
        edits.iter().for_each(|edit| file.change(edit, &before));
        let mut harness = Harness::applied(&before.text()).edited(&file.text());
        harness.options.reboot = reboots.then_some(Reboot::Always);
        let mut plan = harness.plan().0;
        stages_are_true(&harness, &plan)?;
        // The words must follow the graph, and not what the planner is known to do.
        let length = plan.operations.len();
        for (later, earlier) in rewirings.iter().filter(|_| length > 1) {
            let later = 1 + later.index(length - 1);
            plan.operations[later].after = vec![earlier.index(later)];
        }
        stages_are_true(&harness, &plan)?;
    }
}
