use std::process::ExitCode;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::Observed;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::words::count;
use clusterplan_providers::programs::{FileTree, Reviewer};

use crate::error::Outcome;
use crate::output;
use crate::project::Project;

/// Check the cluster file, without any network or secret
#[derive(clap::Args)]
pub struct Validate;

impl Validate {
    pub async fn run(self, project: &Project) -> Outcome {
        let (config, mut problems) = project.read_all(&project.folder);
        let folder = project.folder.0.canonicalize().unwrap_or_default();
        let tree = FileTree { source: &project.folder, prefix: folder.strip_prefix("/").unwrap_or(&folder) };
        for (at, failure) in Reviewer::faults(&problems.kustomizations, tree).await {
            problems.error(at, failure, "`kustomize build` in that folder tells more");
        }
        if problems.iter().next().is_some() {
            project.tell(&problems, "");
        }
        let config =
            config.filter(|_| problems.mistakes() == 0).ok_or_else(|| project.invalid(problems.mistakes(), ""))?;
        let desired = Desired::declared(&config, &Observed::nothing());
        let [servers, agents] =
            [Role::Server, Role::Agent].map(|role| count(desired.with_role(role).count(), role.as_str()));
        output::print(&format!("{} is valid: {servers}, {agents}.\n", project.display(&project.file_name).display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
