//! Finds the pods that a selector or a budget selects.

use std::collections::HashMap;

use super::applications::{Budget, Pod, Workload};
use crate::types::selector::{Operator, Selector};

/// All pods by number, and a way to select among them without looking at each.
pub struct PodIndex<'a> {
    /// Each with the position of its workload.
    pub pods: Vec<(usize, &'a Pod)>,
    namespaces: Vec<&'a str>,
    by_label: HashMap<(&'a str, &'a str), Vec<usize>>,
    by_namespace: HashMap<&'a str, Vec<usize>>,
}

impl<'a> PodIndex<'a> {
    pub fn of(workloads: &'a [Workload]) -> Self {
        let mut index = PodIndex {
            pods: Vec::new(),
            namespaces: Vec::new(),
            by_label: HashMap::new(),
            by_namespace: HashMap::new(),
        };
        for (position, workload) in workloads.iter().enumerate() {
            for pod in &workload.pods {
                let number = index.pods.len();
                pod.labels.iter().for_each(|(key, value)| index.by_label.entry((key, value)).or_default().push(number));
                index.by_namespace.entry(&workload.id.namespace).or_default().push(number);
                index.namespaces.push(&workload.id.namespace);
                index.pods.push((position, pod));
            }
        }
        index
    }

    /// Without `namespaces`, in all.
    pub fn select(&self, namespaces: Option<&[String]>, selector: &Selector) -> Vec<usize> {
        let gather = |lists: &mut dyn Iterator<Item = &Vec<usize>>| lists.flatten().copied().collect::<Vec<_>>();
        let with_value = |key: &str, value: &str| self.by_label.get(&(key, value)).map_or(0, Vec::len);
        let listed = selector.0.iter().filter(|requirement| requirement.operator == Operator::In);
        let narrowest = listed.min_by_key(|requirement| {
            requirement.values.iter().map(|value| with_value(&requirement.key, value)).sum::<usize>()
        });
        let mut pods = match (narrowest, namespaces) {
            (Some(requirement), _) => {
                let lists = requirement.values.iter().map(|value| self.by_label.get(&(&*requirement.key, &**value)));
                lists.flatten().flatten().copied().collect()
            }
            (None, Some(names)) => gather(&mut names.iter().filter_map(|name| self.by_namespace.get(&**name))),
            (None, None) => (0..self.pods.len()).collect(),
        };
        pods.retain(|&pod| {
            namespaces.is_none_or(|names| names.iter().any(|name| name == self.namespaces[pod]))
                && selector.matches(&self.pods[pod].1.labels)
        });
        pods.sort_unstable();
        pods.dedup();
        pods
    }

    /// For each pod, the positions of the budgets that select it.
    pub fn budgets(&self, budgets: &[Budget]) -> Vec<Vec<usize>> {
        let mut of_pods = vec![Vec::new(); self.pods.len()];
        for (position, budget) in budgets.iter().enumerate() {
            let selected = self.select(Some(std::slice::from_ref(&budget.namespace)), &budget.selector);
            selected.into_iter().for_each(|pod| of_pods[pod].push(position));
        }
        of_pods
    }
}
