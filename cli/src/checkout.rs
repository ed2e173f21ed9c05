//! How the git checkout stands to the commit that was applied last.

use clusterplan_engine::observed::Revision;
use clusterplan_engine::pipeline::CheckedPlan;
use clusterplan_providers::local::{Relation, Repository};

use crate::project::Project;

#[derive(Default)]
pub struct Checkout {
    pub head: Option<Revision>,
    /// Set if a later commit has already been applied.
    pub is_older: bool,
    pub warning: Option<String>,
}

impl Checkout {
    pub fn of(project: &Project, checked: &CheckedPlan<'_>) -> Self {
        let repository =
            (!checked.report.operations.is_empty()).then(|| Repository::around(&project.folder.0).ok()).flatten();
        let Some((head, repository)) = repository.and_then(|repository| Some((repository.head()?, repository))) else {
            return Checkout::default();
        };
        let applied = checked.applied_revision();
        let relation = applied.map_or(Relation::Follows, |applied| repository.compare(&head, applied));
        let is_older = relation == Relation::Older;
        let warning = applied.filter(|_| relation != Relation::Follows).map(|applied| {
            let (relation, cure) = match is_older {
                true => ("is older than", "pull, or apply with --supersede"),
                false => ("does not descend from", "check that the plan undoes nothing"),
            };
            format!(
                "this checkout ({:.12}) {relation} the commit last applied ({:.12}); {cure}",
                head.commit, applied.commit
            )
        });
        Checkout { head: Some(head), is_older, warning }
    }
}
