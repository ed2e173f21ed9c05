//! Makes a script of docs/tutorial.md, and holds its output against what the page shows.

use super::{Ran, repository};

/// The page takes git's user as given.
const PREAMBLE: &str = "set -e\nexec 2>&1\nexport GIT_AUTHOR_NAME=tests GIT_AUTHOR_EMAIL=tests@example.com \
                        GIT_COMMITTER_NAME=tests GIT_COMMITTER_EMAIL=tests@example.com\n";
const END_OF_STEP: &str = "-- end of step --";

/// A block of commands, and the excerpt of their output that follows it.
struct Step {
    commands: String,
    excerpt: String,
}

pub struct Tutorial {
    steps: Vec<Step>,
}

impl Tutorial {
    /// The section under this heading, after each of the reader's `substitutions`.
    pub fn section(heading: &str, substitutions: &[(&str, &str)]) -> Self {
        let page = std::fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
        let mut text = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap().to_owned();
        for &(written, own) in substitutions {
            assert!(text.contains(written), "{written:?} is not in the section {heading:?}");
            text = text.replace(written, own);
        }
        let mut steps: Vec<Step> = Vec::new();
        for block in text.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", commands) => steps.push(Step { commands: commands.into(), excerpt: String::new() }),
                ("text", excerpt) => steps.last_mut().unwrap().excerpt.push_str(excerpt),
                (language, _) => panic!("a block of {language:?} would not be tested"),
            }
        }
        assert!(steps.iter().any(|step| !step.excerpt.is_empty()), "the section {heading:?} shows no output");
        Tutorial { steps }
    }

    /// All steps share one shell, as the reader's do. It ends at the first command that fails.
    pub fn script(&self) -> String {
        let steps = self.steps.iter().map(|step| format!("{}echo '{END_OF_STEP}'\n", step.commands));
        format!("{PREAMBLE}{}", steps.collect::<String>())
    }

    /// Each step must have printed its excerpt's lines, in their order.
    #[track_caller]
    pub fn check(&self, ran: Ran) {
        let stdout = ran.exits(0).stdout;
        let outputs: Vec<&str> = stdout.split(END_OF_STEP).collect();
        assert_eq!(outputs.len(), self.steps.len() + 1, "not every step ran:\n{stdout}");
        for (step, output) in self.steps.iter().zip(outputs) {
            let mut printed = output.lines();
            for shown in step.excerpt.lines().filter(|line| !line.is_empty()) {
                let is_printed = printed.any(|line| fits(line, shown));
                assert!(is_printed, "the page shows {shown:?}, but\n{}printed:\n{output}", step.commands);
            }
        }
    }
}

/// Whether the line begins as it is shown. `…` stands for any text, and the width of a column does not count.
fn fits(line: &str, shown: &str) -> bool {
    let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = squeeze(line);
    let mut parts = shown.split('…').map(squeeze);
    let first = parts.next().unwrap();
    let Some(rest) = line.strip_prefix(first.as_str()) else { return false };
    parts.try_fold(rest, |rest, part| rest.split_once(part.as_str()).map(|(_, after)| after)).is_some()
}
