//! The releases of Kubernetes that charts say they run on.

use super::constraint;
use super::step::Step;
use super::usage::HelmRelease;
use crate::config::{Concern, Topic};
use crate::types::stacks::{Chart, ChartSource, Stacks, manifest};

/// A chart's `kubeVersion`.
pub struct Range {
    owner: String,
    text: String,
}

impl Range {
    pub fn concern(&self, step: Step) -> Option<Concern> {
        let Range { owner, text } = self;
        let Some(admits) = constraint::admits(text, step.to) else {
            return Some(Concern::warning(Topic::Chart, format!("the `kubeVersion` of {owner} cannot be read")));
        };
        (!admits).then(|| Concern {
            topic: Topic::Chart,
            blocks: constraint::admits(text, step.from) == Some(true),
            message: format!(
                "{owner} has the `kubeVersion` `{text}`, so Helm refuses it on {step}; move to a chart that allows that"
            ),
        })
    }
}

fn charts(stacks: &Stacks) -> impl Iterator<Item = &Chart> {
    stacks.values().filter_map(|stack| stack.chart.as_deref())
}

fn is_release_of(chart: &Chart, release: &HelmRelease) -> bool {
    chart.name.as_str() == release.name && chart.release.as_ref().is_some_and(|own| own.namespace == release.namespace)
}

/// A chart in a folder speaks for itself, and any other through its release.
pub fn ranges(stacks: &Stacks, releases: &[HelmRelease]) -> Vec<Range> {
    let local = || {
        charts(stacks).filter_map(|chart| match &chart.release.as_ref()?.source {
            ChartSource::Local(files) => Some((chart, files)),
            ChartSource::Remote(_) => None,
        })
    };
    let of_files = local().filter_map(|(chart, files)| {
        let documents = manifest::documents(&String::from_utf8_lossy(files.get("Chart.yaml")?)).ok()?;
        let text = documents.first()?["kubeVersion"].as_str()?.to_owned();
        Some(Range { owner: format!("the chart {}", chart.name), text })
    });
    let others = releases.iter().filter(|release| !local().any(|(chart, _)| is_release_of(chart, release)));
    let of_releases = others.filter_map(|release| {
        let owner = format!("the Helm release {}/{}", release.namespace, release.name);
        Some(Range { owner, text: release.kube_version.clone()? })
    });
    of_files.chain(of_releases).filter(|range| !range.text.trim().is_empty()).collect()
}

/// The file's charts that are not installed at the version which it names, so that no release speaks for them.
pub fn not_installed<'a>(stacks: &'a Stacks, releases: &'a [HelmRelease]) -> impl Iterator<Item = &'a Chart> {
    charts(stacks).filter(|chart| {
        let mut own = releases.iter().filter(|release| is_release_of(chart, release));
        match chart.release.as_ref().map(|release| &release.source) {
            Some(ChartSource::Remote(remote)) => !own
                .any(|release| release.chart_version.trim_start_matches('v') == remote.version.trim_start_matches('v')),
            Some(ChartSource::Local(_)) => own.next().is_none(),
            None => false,
        }
    })
}
