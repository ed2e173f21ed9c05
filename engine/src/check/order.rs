//! Answers "does this always happen before that?" without computing the whole closure.

use std::collections::{HashSet, VecDeque};

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

use crate::plan::Plan;
use crate::types::failure::Failure;

pub struct Order {
    graph: DiGraph<(), ()>,
    sequence: Vec<usize>,
    /// Each operation's place in `sequence`. No path leads to an earlier place, which bounds every search.
    place: Vec<usize>,
}

impl Order {
    pub fn of(plan: &Plan) -> Result<Self, Failure> {
        let mut ids = HashSet::with_capacity(plan.operations.len());
        for operation in &plan.operations {
            if !ids.insert(&operation.id) {
                return Err(format!("{} appears twice", operation.id).into());
            }
            if operation.after.iter().any(|&earlier| earlier >= plan.operations.len()) {
                return Err(format!("{} waits for an operation that is not in the plan", operation.id).into());
            }
        }
        let graph = plan.graph();
        let sorted = petgraph::algo::toposort(&graph, None)
            .map_err(|cycle| format!("{} waits for itself", plan.operations[cycle.node_id().index()].id))?;
        let sequence: Vec<usize> = sorted.into_iter().map(NodeIndex::index).collect();
        let mut place = vec![0; sequence.len()];
        sequence.iter().enumerate().for_each(|(position, &index)| place[index] = position);
        Ok(Order { graph, sequence, place })
    }

    /// One of the permitted orders.
    pub fn sequence(&self) -> &[usize] {
        &self.sequence
    }

    pub fn place(&self, operation: usize) -> usize {
        self.place[operation]
    }

    fn neighbours(&self, operation: usize, direction: Direction) -> impl Iterator<Item = usize> {
        self.graph.neighbors_directed(NodeIndex::new(operation), direction).map(NodeIndex::index)
    }

    /// `start` and what it leads to, nearest first, through the places that `within` admits.
    fn walk(&self, start: usize, direction: Direction, within: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
        let mut seen = HashSet::from([start]);
        let mut queue = VecDeque::from([start]);
        std::iter::from_fn(move || {
            let next = queue.pop_front()?;
            queue.extend(
                self.neighbours(next, direction)
                    .filter(|&neighbour| within(self.place[neighbour]) && seen.insert(neighbour)),
            );
            Some(next)
        })
    }

    /// `operation` and all that it waits for, back to the place `floor`.
    pub fn ancestors(&self, operation: usize, floor: usize) -> impl Iterator<Item = usize> {
        self.walk(operation, Incoming, move |place| place >= floor)
    }

    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.ancestors(later, self.place[earlier]).any(|ancestor| ancestor == earlier)
    }

    /// One of `earlier` and one of `later` that could run the other way round, if there are such.
    pub fn unordered_pair(&self, earlier: &[usize], later: &[usize]) -> Option<(usize, usize)> {
        let places = |operations: &[usize]| operations.iter().map(|&index| self.place[index]).collect::<Vec<_>>();
        let (floor, top) = (places(earlier).into_iter().min()?, places(earlier).into_iter().max()?);
        let ceiling = places(later).into_iter().max()?;
        let missed_by = |operation| {
            let ancestors: HashSet<usize> = self.ancestors(operation, floor).collect();
            earlier.iter().copied().find(|index| !ancestors.contains(index))
        };
        let mut later = later.to_vec();
        later.sort_by_key(|&index| self.place[index]);
        let mut proven = HashSet::new();
        for operation in later {
            if proven.contains(&operation) {
                continue;
            }
            if let Some(missed) = missed_by(operation) {
                return Some((missed, operation));
            }
            if self.place[operation] == ceiling {
                break;
            }
            // Climb to the barrier, if there is one: a single search from there proves all the rest.
            let mut hub = operation;
            while let Some(parent) =
                self.neighbours(hub, Incoming).find(|&parent| self.place[parent] >= top && missed_by(parent).is_none())
            {
                hub = parent;
            }
            proven.extend(self.walk(hub, Outgoing, |place| place <= ceiling));
        }
        None
    }
}
