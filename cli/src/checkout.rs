//! Whether the git checkout includes the change that was applied last.

use clusterplan_engine::observed::Revision;
use clusterplan_engine::pipeline::CheckedPlan;
use clusterplan_providers::local::Repository;

use crate::inputs::Inputs;
use crate::project::Project;

/// How many commits are searched for the files that were applied. Each is read whole.
const MAX_COMMITS: usize = 100;

#[derive(Default)]
pub struct Checkout {
    pub head: Option<Revision>,
    /// Set if only `--supersede` lets it be applied.
    pub is_stale: bool,
    pub warning: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Includes,
    Older,
    /// Its whole history is there, and the change is not in it.
    Lacks,
    /// The clone is shallow, or the record has no digest.
    Unknown,
}

impl Checkout {
    pub fn of(project: &Project, checked: &CheckedPlan<'_>) -> Self {
        if checked.report.operations.is_empty() {
            return Checkout::default();
        }
        let applied = checked.applied_revision();
        let repository = Repository::around(&project.folder.0).ok();
        let Some((head, repository)) = repository.and_then(|repository| Some((repository.head()?, repository))) else {
            let differing = applied.filter(|applied| !is_applied(&Inputs::of(project, &project.folder), applied));
            let warning = differing.map(|applied| {
                format!(
                    "this folder is not in git, and may lack the commit last applied ({:.12}); {CHECK}",
                    applied.commit
                )
            });
            return Checkout { warning, ..Checkout::default() };
        };
        let inputs = Inputs::of(project, &repository);
        let relation =
            applied.map_or(Relation::Includes, |applied| relate(project, &repository, &head, &inputs, applied));
        let complaint = match relation {
            Relation::Includes => None,
            Relation::Older => Some(("is older than", "pull, or apply with --supersede")),
            Relation::Lacks => Some(("does not include", "pull and merge, or apply with --supersede")),
            Relation::Unknown => Some(("is not known to include", CHECK)),
        };
        let warning = applied.zip(complaint).map(|(applied, (relation, cure))| {
            format!(
                "this checkout ({:.12}) {relation} the commit last applied ({:.12}); {cure}",
                head.commit, applied.commit
            )
        });
        let head = Revision { inputs: Some(inputs.digest(&head.commit)), ..head };
        Checkout { head: Some(head), is_stale: matches!(relation, Relation::Older | Relation::Lacks), warning }
    }
}

const CHECK: &str = "check that the plan undoes nothing";

fn is_applied(inputs: &Inputs, applied: &Revision) -> bool {
    applied.inputs.as_ref() == Some(&inputs.digest(&applied.commit))
}

fn relate(
    project: &Project,
    repository: &Repository,
    head: &Revision,
    inputs: &Inputs,
    applied: &Revision,
) -> Relation {
    let had_those_files = || {
        let history = repository.history(inputs.paths.iter(), MAX_COMMITS);
        history.iter().any(|commit| is_applied(&Inputs::of(project, commit), applied))
    };
    if is_applied(inputs, applied) || repository.includes(applied) {
        Relation::Includes
    } else if repository.is_ancestor(head, applied) {
        Relation::Older
    } else if applied.inputs.is_some() && had_those_files() {
        Relation::Includes
    } else if applied.inputs.is_some() && !repository.is_shallow() {
        Relation::Lacks
    } else if head.committed_at < applied.committed_at {
        Relation::Older
    } else {
        Relation::Unknown
    }
}
