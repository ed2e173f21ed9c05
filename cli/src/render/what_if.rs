//! The answer of `what-if`. In a survey of all nodes and zones, only what goes down is shown.

use clusterplan_engine::plan::{Application, Effect};
use clusterplan_engine::report::what_if::{Scenario, WhatIf};
use clusterplan_engine::types::words::{count, list, printable};

use super::applications;
use super::markup::{code, fit, prose};
use super::style::BOLD;

fn shown(answer: &WhatIf, is_survey: bool) -> impl Iterator<Item = &Scenario> {
    let is_in_doubt =
        |scenario: &Scenario| scenario.applications.iter().any(|application| application.effect == Effect::Unknown);
    answer.scenarios.iter().filter(move |scenario| !is_survey || scenario.takes_down() || is_in_doubt(scenario))
}

fn rows(scenario: &Scenario, is_survey: bool) -> impl Iterator<Item = &Application> {
    scenario.applications.iter().filter(move |application| !is_survey || application.effect != Effect::Degraded)
}

fn subject(scenario: &Scenario) -> String {
    let nodes = list(&scenario.lost, 10);
    scenario.zone.as_ref().map_or(nodes.clone(), |zone| format!("the zone {zone} ({nodes})"))
}

fn control_plane(scenario: &Scenario) -> &'static str {
    match (scenario.quorum, scenario.endpoint) {
        (false, _) => "etcd loses its quorum, so the API is down and no pod is replaced.",
        (true, Some(true)) => "etcd keeps its quorum, and the API answers.",
        (true, Some(false)) => "etcd keeps its quorum, but the API's endpoint is lost.",
        (true, None) => "etcd keeps its quorum. The API's endpoint answers if it leads to a server that is left.",
    }
}

fn conclusion(answer: &WhatIf, is_survey: bool) -> String {
    let fatal: Vec<_> = answer.scenarios.iter().filter(|scenario| scenario.takes_down()).collect();
    let names = fatal
        .iter()
        .map(|scenario| scenario.zone.as_ref().map_or(subject(scenario), |zone| format!("the zone {zone}")));
    let is_in_doubt = shown(answer, true).next().is_some();
    match (is_survey, fatal.len()) {
        (false, 0) if is_in_doubt => "Nothing is known to go down.".into(),
        (false, 0) => "Nothing goes down.".into(),
        (false, _) => "Something goes down.".into(),
        (true, 0) => format!("No single point of failure is known, in {}.", count(answer.scenarios.len(), "scenario")),
        (true, _) => format!("Single points of failure: {}.", list(names, 20)),
    }
}

fn place(answer: &WhatIf) -> &'static str {
    if answer.simulated { " (simulated)" } else { "" }
}

pub fn text(answer: &WhatIf, is_survey: bool) -> String {
    let scenarios = shown(answer, is_survey).map(|scenario| {
        let rows = applications::text(rows(scenario, is_survey));
        format!("\n{BOLD}Without {}{BOLD:#}\n  {}\n{rows}", printable(&subject(scenario)), control_plane(scenario))
    });
    let (scenarios, conclusion) = (scenarios.collect::<String>(), printable(&conclusion(answer, is_survey)));
    format!("{BOLD}{}{BOLD:#}{}\n{scenarios}\n{BOLD}{conclusion}{BOLD:#}\n", answer.cluster, place(answer))
}

pub fn markdown(answer: &WhatIf, is_survey: bool, budget: usize) -> String {
    let lines = shown(answer, is_survey).flat_map(|scenario| {
        let title = format!("\n#### Without {}\n\n{}\n", prose(&subject(scenario)), control_plane(scenario));
        let header = rows(scenario, is_survey).next().map(|_| format!("\n{}", applications::MARKDOWN_HEADER));
        let rows = rows(scenario, is_survey).map(|application| applications::markdown_row(application, str::to_owned));
        [title].into_iter().chain(header).chain(rows)
    });
    let heading = format!("### {}{}\n", code(answer.cluster.as_str()), place(answer));
    fit(heading, [format!("\n{}\n", prose(&conclusion(answer, is_survey)))].into_iter().chain(lines), budget)
}
