//! A plan for a pull request on GitHub or GitLab.

use std::collections::HashMap;

use clusterplan_engine::plan::{Disruption, Drift, Kind, ObjectAction, ObjectChange, Topic};
use clusterplan_engine::report::{Change, NodeChange, Report};
use clusterplan_engine::types::document::{Diff, DiffLine, LineChange};
use clusterplan_engine::types::names::StackName;
use clusterplan_engine::types::stacks::ObjectId;
use clusterplan_engine::types::words::{count, list, printable};

use super::markup::{code, fence, prose};
use super::{applications, highlights, sentences};

/// How much of a plan is shown.
#[derive(Clone, Copy)]
struct Detail {
    /// Of each list and table, except the highlights and the destructions.
    items: usize,
    highlights: usize,
    destructions: usize,
    diff_lines: usize,
    /// Of each sentence or line.
    characters: usize,
}

const ALL: usize = usize::MAX;

const fn detail(items: usize, highlights: usize, destructions: usize, diff_lines: usize, characters: usize) -> Detail {
    Detail { items, highlights, destructions, diff_lines, characters }
}

/// From the most to the least. Diffs go first, then highlights, and destructions last; the last level holds no
/// text of unbounded length, so it fits the smallest budget.
const LEVELS: [Detail; 10] = [
    detail(ALL, ALL, ALL, ALL, ALL),
    detail(200, ALL, ALL, 100, 2000),
    detail(100, ALL, ALL, 40, 1000),
    detail(50, ALL, ALL, 25, 1000),
    detail(20, ALL, ALL, 20, 400),
    detail(20, 200, 1000, 10, 400),
    detail(20, 100, 300, 10, 400),
    detail(10, 50, 50, 0, 300),
    detail(3, 10, 10, 0, 200),
    detail(0, 0, 0, 0, 0),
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
fn abridged(entries: impl ExactSizeIterator<Item = String>, most: usize) -> String {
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
    fn sections(&self) -> [String; 13] {
        let (report, most) = (self.report, self.detail.items);
        let blocked = report.blocked.iter().map(|blocked| {
            format!("- {}: {}\n", blocked.subject().map_or("The cluster".into(), code), self.say(&blocked.cause))
        });
        let warnings = report.warnings.iter().map(|warning| format!("- {}\n", self.say(warning)));
        let caveats: String =
            sentences::caveats(report).chain(sentences::no_base(report)).map(|caveat| format!(" {caveat}")).collect();
        [
            self.verdict(),
            self.destroyed(),
            section("Blocked", abridged(blocked, most)),
            section(applications::TITLE, self.applications()),
            section(highlights::TITLE, self.highlights()),
            section("Settings", self.settings()),
            section("Drift, since the last apply", self.drift()),
            section("Changes", self.changes()),
            section("Stacks", self.stacks()),
            section("Rendered by Helm", self.releases()),
            section("Rollout", self.rollout()),
            section("Warnings", abridged(warnings, most)),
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
            let idle = sentences::only_settings(report).unwrap_or("no changes".into());
            parts.push(if parts.is_empty() { idle } else { "nothing can run".into() });
        } else {
            parts.push(sentences::totals(report));
        }
        parts.extend(
            sentences::victims(report, "node").into_iter().flatten().map(|victims| format!("**destroys {victims}**")),
        );
        let down = report.impact.applications.iter().filter(|application| application.goes_down()).count();
        parts.extend((down > 0).then(|| format!("**takes down {}**", count(down, "workload"))));
        parts.extend(report.impact.api_outage.then(|| "**API outage**".into()));
        parts
            .extend((!report.impact.api_outage && report.impact.least_margin.is_some()).then(|| "API stays up".into()));
        parts.extend(
            report.settings.iter().any(|setting| setting.weakens.is_some()).then(|| "**weakens a guard**".into()),
        );
        let grants = highlights::of(report).iter().any(|(highlight, _)| highlight.topic == Topic::Power);
        parts.extend(grants.then(|| "**grants power**".into()));
        let has_drift = !report.drift.is_empty() || sentences::drifted_objects(report).next().is_some();
        parts.extend(has_drift.then(|| "drift found".into()));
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
            .map(|id| format!("- {} is deleted, with all that it holds\n", self.name(id)));
        let title = sentences::victims(self.report, "node").into_iter().flatten().collect::<Vec<_>>().join(" and ");
        section(
            &format!("Destroyed: {title}"),
            abridged(entries.chain(objects).collect::<Vec<_>>().into_iter(), self.detail.destructions),
        )
    }

    fn drift(&self) -> String {
        let groups = sentences::group_by(&self.report.drift, |&drift| (&drift.what, &drift.diff));
        let nodes = |group: &[&Drift]| list(group.iter().map(|drift| code(drift.node.as_str())), 10);
        let entries = groups.iter().map(|group| format!("- {}: {}\n", nodes(group), self.say(&group[0].what)));
        let objects = sentences::drifted_objects(self.report)
            .map(|(change, what)| format!("- {}: {what}\n", self.name(&change.object)));
        let entries = entries.chain(objects).collect::<Vec<_>>().into_iter();
        let edits =
            groups.iter().filter_map(|group| Some((nodes(group), std::slice::from_ref(group[0].diff.as_ref()?))));
        abridged(entries, self.detail.items) + &self.folds("The edits found", edits.collect())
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
        format!("{header}{}{}", abridged(rows, self.detail.items), self.folds("The diffs", diffs.collect()))
    }

    fn name(&self, id: &ObjectId) -> String {
        code(&self.clip(&id.to_string()))
    }

    fn applications(&self) -> String {
        let impact = &self.report.impact;
        let rows = impact
            .applications
            .iter()
            .map(|application| applications::markdown_row(application, |text| self.clip(text)));
        let header = if rows.len().min(self.detail.items) == 0 { "" } else { applications::MARKDOWN_HEADER };
        let rest = applications::staying_up(impact).map(|sentence| format!("\n{sentence}\n"));
        format!("{header}{}{}", abridged(rows, self.detail.items), rest.unwrap_or_default())
    }

    fn highlights(&self) -> String {
        let lines = highlights::of(self.report).into_iter().map(|(highlight, objects)| {
            let objects = list(objects.into_iter().map(|id| self.name(id)), self.detail.items.min(12));
            format!("- **{}**: {objects} {}\n", highlights::label(highlight.topic), self.say(&highlight.what))
        });
        abridged(lines, self.detail.highlights)
    }

    fn settings(&self) -> String {
        let lines = self.report.settings.iter().map(|setting| {
            let [key, before, after] =
                [setting.key.clone(), sentences::value(&setting.before), sentences::value(&setting.after)];
            let [key, before, after] = [key, before, after].map(|text| code(&self.clip(&text)));
            let weakens = setting.weakens.as_ref().map(|what| format!(". **Weakens a guard**: {}", self.say(what)));
            format!("- {key}: {before} → {after}{}\n", weakens.unwrap_or_default())
        });
        abridged(lines, self.detail.highlights)
    }

    /// Each row is its first cell, already as Markdown, and its objects.
    fn objects(&self, rows: Vec<(String, Vec<&ObjectChange>)>) -> String {
        let lines = rows.iter().map(|(title, objects)| {
            let cell = |action| {
                let named = objects.iter().filter(|object| object.change == action).map(|object| {
                    self.name(&object.object)
                        + &object.note.as_ref().map(|note| format!(" ({})", self.say(note))).unwrap_or_default()
                });
                list(named, self.detail.items)
            };
            let [add, change, remove] = [ObjectAction::Add, ObjectAction::Change, ObjectAction::Remove].map(cell);
            format!("| {title} | {add} | {change} | {remove} |\n")
        });
        let header = if self.detail.items == 0 || rows.is_empty() {
            ""
        } else {
            "| In | Add | Change | **Remove** |\n|---|---|---|---|\n"
        };
        format!("{header}{}", abridged(lines, self.detail.items))
    }

    /// Each entry is a stack's name, the name of one of its objects, and that object's diff.
    fn object_folds<'d>(&self, entries: impl Iterator<Item = (&'d StackName, String, &'d Vec<DiffLine>)>) -> String {
        let entries = entries.filter(|(.., lines)| !lines.is_empty());
        let diffs: Vec<_> =
            entries.map(|(stack, file, lines)| (code(stack.as_str()), Diff { file, lines: lines.clone() })).collect();
        self.folds(
            "The objects' diffs",
            diffs.iter().map(|(stack, diff)| (stack.clone(), std::slice::from_ref(diff))).collect(),
        )
    }

    fn stacks(&self) -> String {
        let stacks = &self.report.stacks;
        let rows = stacks.iter().map(|stack| {
            let steps =
                if stack.steps.is_empty() { String::new() } else { format!(": {}", self.say(&stack.steps.join(", "))) };
            (format!("{} {}{steps}", stack.kind, code(stack.stack.as_str())), stack.objects.iter().collect())
        });
        let diffs = stacks.iter().flat_map(|stack| {
            stack.objects.iter().map(|object| (&stack.stack, object.object.to_string(), &object.diff))
        });
        self.objects(rows.collect()) + &self.object_folds(diffs)
    }

    fn releases(&self) -> String {
        let releases = || self.report.stacks.iter().filter_map(|stack| Some((&stack.stack, stack.release.as_ref()?)));
        let (mut rows, mut notes) = (Vec::new(), Vec::new());
        for (name, release) in releases() {
            let (objects, said) = sentences::release(release);
            rows.extend((!objects.is_empty()).then(|| (code(name.as_str()), objects)));
            notes.extend(said.iter().map(|note| format!("- {}: {}\n", code(name.as_str()), self.say(note))));
        }
        let diffs = releases().flat_map(|(name, release)| {
            let objects = release.objects.iter().map(move |object| (name, object.object.to_string(), &object.diff));
            [(name, "the shared labels".to_owned(), &release.labels)].into_iter().chain(objects)
        });
        let gap = if notes.is_empty() { "" } else { "\n" };
        format!(
            "{}{gap}{}{}",
            self.objects(rows),
            abridged(notes.into_iter(), self.detail.items),
            self.object_folds(diffs)
        )
    }

    fn rollout(&self) -> String {
        if self.report.operations.is_empty() {
            return String::new();
        }
        let stages =
            self.report.order.iter().enumerate().map(|(index, stage)| format!("{}. {}\n", index + 1, self.say(stage)));
        let time = sentences::duration(self.report).map(|time| format!(" {time}")).unwrap_or_default();
        format!("{}\n{}{time}\n", abridged(stages, self.detail.items), sentences::impact(self.report))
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
        format!("\n<details><summary>{summary}</summary>\n{}\n</details>\n", abridged(blocks, self.detail.items))
    }

    fn block(&self, diff: &Diff) -> String {
        // If not all lines fit, the changed ones matter most, and the entries of lists that they are in.
        let all_fit = diff.lines.len() <= self.detail.diff_lines;
        let is_heading = |line: &DiffLine| !line.text.starts_with(' ') || line.text.trim_start().starts_with("- ");
        let lines = diff.lines.iter().filter(|line| all_fit || line.change != LineChange::Same || is_heading(line));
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
