//! A plan for a pull request on GitHub or GitLab.

use std::collections::HashMap;

use clusterplan_engine::plan::{Disruption, Drift, Kind, ObjectAction};
use clusterplan_engine::report::{Change, NodeChange, Report};
use clusterplan_engine::types::document::{Diff, LineChange};
use clusterplan_engine::types::words::{count, list, printable};

use super::markup::{code, fence, prose};
use super::sentences;

/// How much of a plan is shown.
#[derive(Clone, Copy)]
struct Detail {
    /// Of each list and table, but for the destructions.
    items: usize,
    destructions: usize,
    diff_lines: usize,
    /// Of each sentence or line.
    characters: usize,
}

const ALL: usize = usize::MAX;

/// From the most to the least. Diffs go first and destructions last; the last level holds no
/// text of unbounded length, so it fits the smallest budget.
const LEVELS: [Detail; 8] = [
    Detail { items: ALL, destructions: ALL, diff_lines: ALL, characters: ALL },
    Detail { items: 100, destructions: ALL, diff_lines: 40, characters: 600 },
    Detail { items: 20, destructions: ALL, diff_lines: 20, characters: 400 },
    Detail { items: 20, destructions: 1000, diff_lines: 10, characters: 400 },
    Detail { items: 20, destructions: 300, diff_lines: 10, characters: 400 },
    Detail { items: 10, destructions: 50, diff_lines: 0, characters: 300 },
    Detail { items: 3, destructions: 10, diff_lines: 0, characters: 200 },
    Detail { items: 0, destructions: 0, diff_lines: 0, characters: 0 },
];

pub fn render(report: &Report, budget: usize) -> String {
    let mut text = String::new();
    for (level, detail) in LEVELS.into_iter().enumerate() {
        text = Page { report, detail }
            .sections()
            .into_iter()
            .filter(|section| !section.is_empty())
            .collect::<Vec<_>>()
            .join("\n");
        if level > 0 {
            text += &format!("\n_Detail was cut to fit {budget} bytes. The plan as text or JSON is whole._\n");
        }
        if text.len() <= budget {
            break;
        }
    }
    text
}

struct Page<'a> {
    report: &'a Report,
    detail: Detail,
}

/// The first `most` of `entries`, and a word about the rest.
fn some(entries: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let omitted = entries.len().saturating_sub(most);
    let mut text: String = entries.take(most).collect();
    if omitted > 0 {
        text += &format!("\n_{omitted} not shown._\n");
    }
    text
}

fn section(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("#### {title}\n\n{}", body.trim_start_matches('\n')) }
}

fn names(nodes: &[&NodeChange], most: usize) -> String {
    list(nodes.iter().map(|node| code(node.node.as_str())), most)
}

impl Page<'_> {
    fn sections(&self) -> [String; 9] {
        let (report, most) = (self.report, self.detail.items);
        let blocked = report.blocked.iter().map(|blocked| {
            format!("- {}: {}\n", blocked.subject().map_or("The cluster".into(), code), self.say(&blocked.cause))
        });
        let warnings = report.warnings.iter().map(|warning| format!("- {}\n", self.say(warning)));
        let caveats: String = sentences::caveats(report).map(|caveat| format!(" {caveat}")).collect();
        [
            self.verdict(),
            self.destroyed(),
            section("Blocked", some(blocked, most)),
            section("Drift, since the last apply", self.drift()),
            section("Changes", self.changes()),
            section("Stacks", self.stacks()),
            section("Rollout", self.rollout()),
            section("Warnings", some(warnings, most)),
            format!("<sub>{}.{caveats}</sub>\n", prose(&sentences::size(report))),
        ]
    }

    fn clip(&self, text: &str) -> String {
        match text.char_indices().nth(self.detail.characters) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.to_owned(),
        }
    }

    fn say(&self, text: &str) -> String {
        prose(&self.clip(text))
    }

    fn verdict(&self) -> String {
        let report = self.report;
        let mut parts = Vec::new();
        parts.extend((!report.blocked.is_empty()).then(|| format!("**{} blocked**", report.blocked.len())));
        parts.extend(report.provisional.then(|| "**incomplete**".into()));
        if report.operations.is_empty() {
            parts.push(if parts.is_empty() { "no changes" } else { "nothing can run" }.into());
        } else {
            parts.push(sentences::totals(report));
        }
        parts.extend(
            sentences::victims(report, "node").into_iter().flatten().map(|victims| format!("**destroys {victims}**")),
        );
        parts.extend(report.impact.api_outage.then(|| "**API outage**".into()));
        parts
            .extend((!report.impact.api_outage && report.impact.least_margin.is_some()).then(|| "API stays up".into()));
        parts.extend((!report.drift.is_empty()).then(|| "drift found".into()));
        format!(
            "### {}{}: {}\n",
            code(report.cluster.name.as_str()),
            if report.simulated { " (simulated)" } else { "" },
            parts.join("; ")
        )
    }

    fn destroyed(&self) -> String {
        let mut victims: Vec<_> =
            self.report.nodes.iter().filter(|node| node.disruption == Disruption::Destroy).collect();
        victims.sort_by_key(|node| (node.lost_volumes.is_empty(), node.role));
        let destructions = self.report.operations.iter().filter(|step| step.disruption == Disruption::Destroy);
        let ends: HashMap<_, _> = destructions.filter_map(|step| Some((step.node.as_ref()?, step.kind))).collect();
        let entries = victims.iter().map(|node| {
            let disposal = match ends.get(&node.node) {
                Some(Kind::DeleteNode) => "is abandoned",
                Some(Kind::DeleteMachine) => "is deleted",
                _ => "is wiped",
            };
            let place =
                if node.change == Change::Replace { "its former machine".into() } else { code(&self.clip(&node.host)) };
            let losses = sentences::losses(node).map(|losses| format!("; {}", self.say(&losses))).unwrap_or_default();
            format!("- {} {}: {place} {disposal}{losses}\n", node.role, code(node.node.as_str()))
        });
        let objects = self
            .report
            .destroyed_objects()
            .map(|id| format!("- {} is deleted, with all that it holds\n", code(&self.clip(&id.to_string()))));
        let title = sentences::victims(self.report, "node").into_iter().flatten().collect::<Vec<_>>().join(" and ");
        section(
            &format!("Destroyed: {title}"),
            some(entries.chain(objects).collect::<Vec<_>>().into_iter(), self.detail.destructions),
        )
    }

    fn drift(&self) -> String {
        let groups = sentences::group_by(&self.report.drift, |&drift| (&drift.what, &drift.diff));
        let nodes = |group: &[&Drift]| list(group.iter().map(|drift| code(drift.node.as_str())), 10);
        let entries = groups.iter().map(|group| format!("- {}: {}\n", nodes(group), self.say(&group[0].what)));
        let edits =
            groups.iter().filter_map(|group| Some((nodes(group), std::slice::from_ref(group[0].diff.as_ref()?))));
        some(entries, self.detail.items) + &self.folds("The edits found", edits.collect())
    }

    fn changes(&self) -> String {
        let groups = sentences::alike(&self.report.nodes);
        let rows = sentences::group_by(&self.report.nodes, |&node| (node.change, node.role, &node.steps));
        let rows = rows.iter().map(|group| {
            let first = group[0];
            let verb = match first.change {
                Change::Add => "add",
                Change::Change => "change",
                Change::Replace => "**replace**",
                Change::Remove => "**remove**",
            };
            format!(
                "| {verb} | {}: {} | {} |\n",
                count(group.len(), first.role.as_str()),
                self.say(&first.steps.join(", ")),
                names(group, 6)
            )
        });
        let header = if self.detail.items == 0 || groups.is_empty() {
            ""
        } else {
            "| Plan | What happens | Nodes |\n|---|---|---|\n"
        };
        let diffs = groups
            .iter()
            .filter(|group| !group[0].diffs.is_empty())
            .map(|group| (names(group, 6), group[0].diffs.as_slice()));
        format!("{header}{}{}", some(rows, self.detail.items), self.folds("The diffs", diffs.collect()))
    }

    fn stacks(&self) -> String {
        let stacks = &self.report.stacks;
        let rows = stacks.iter().map(|stack| {
            let objects = |disposal| {
                let chosen = stack.objects.iter().filter(|object| object.change == disposal);
                let named = chosen.map(|object| {
                    code(&self.clip(&object.object.to_string()))
                        + &object.note.as_ref().map(|note| format!(" ({})", self.say(note))).unwrap_or_default()
                });
                list(named, self.detail.items.min(20))
            };
            let [add, change, remove] = [ObjectAction::Add, ObjectAction::Change, ObjectAction::Remove].map(objects);
            let steps =
                if stack.steps.is_empty() { String::new() } else { format!(": {}", self.say(&stack.steps.join(", "))) };
            format!("| {} {}{steps} | {add} | {change} | {remove} |\n", stack.kind, code(stack.stack.as_str()))
        });
        let header = if self.detail.items == 0 || stacks.is_empty() {
            ""
        } else {
            "| In | Add | Change | **Remove** |\n|---|---|---|---|\n"
        };
        let changed = stacks
            .iter()
            .flat_map(|stack| stack.objects.iter().map(move |object| (stack, object)))
            .filter(|(_, object)| !object.diff.is_empty());
        let diffs: Vec<_> = changed
            .map(|(stack, object)| {
                (code(stack.stack.as_str()), Diff { file: object.object.to_string(), lines: object.diff.clone() })
            })
            .collect();
        let diffs = diffs.iter().map(|(stack, diff)| (stack.clone(), std::slice::from_ref(diff)));
        format!("{header}{}{}", some(rows, self.detail.items), self.folds("The objects' diffs", diffs.collect()))
    }

    fn rollout(&self) -> String {
        if self.report.operations.is_empty() {
            return String::new();
        }
        let stages =
            self.report.order.iter().enumerate().map(|(index, stage)| format!("{}. {}\n", index + 1, self.say(stage)));
        format!("{}\n{}\n", some(stages, self.detail.items), sentences::impact(self.report))
    }

    /// Each entry is the nodes concerned, already as Markdown, and their diffs.
    fn folds(&self, summary: &str, entries: Vec<(String, &[Diff])>) -> String {
        if entries.is_empty() || self.detail.diff_lines == 0 {
            return String::new();
        }
        let blocks = entries.iter().map(|(nodes, diffs)| {
            diffs
                .iter()
                .map(|diff| format!("\n{} on {nodes}:\n\n{}", code(&self.clip(&diff.file)), self.block(diff)))
                .collect()
        });
        format!("\n<details><summary>{summary}</summary>\n{}\n</details>\n", some(blocks, self.detail.items))
    }

    fn block(&self, diff: &Diff) -> String {
        // If not all lines fit, the changed ones matter most.
        let all_fit = diff.lines.len() <= self.detail.diff_lines;
        let lines =
            diff.lines.iter().filter(|line| all_fit || line.change != LineChange::Same || !line.text.starts_with(' '));
        let lines = lines.take(self.detail.diff_lines).map(|line| {
            let sign = match line.change {
                LineChange::Same => ' ',
                LineChange::Added => '+',
                LineChange::Removed => '-',
            };
            let text = printable(&self.clip(&line.text));
            // A list's dash would read as a removal.
            let text = if text.trim_start().starts_with("- ") { text.replacen('-', "•", 1) } else { text };
            format!("{sign} {text}\n")
        });
        let body = lines.collect::<String>() + if all_fit { "" } else { "  …\n" };
        let fence = fence(&body, 3);
        format!("{fence}diff\n{body}{fence}\n")
    }
}
