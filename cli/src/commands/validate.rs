use std::process::ExitCode;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::Observed;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::words::count;

use crate::error::Outcome;
use crate::project::Project;
use crate::{output, render, terminal};

/// Check the cluster file, without any network or secret
#[derive(clap::Args)]
pub struct Validate;

impl Validate {
    pub fn run(self, project: &Project) -> Outcome {
        let (config, warnings) = project.resolve_offline(&project.folder, "", "")?;
        if warnings.iter().next().is_some() {
            terminal::tell(&render::problems::render(&warnings, |path| project.display(path).display().to_string()));
        }
        let desired = Desired::declared(&config, &Observed::nothing());
        let [servers, agents] =
            [Role::Server, Role::Agent].map(|role| count(desired.with_role(role).count(), role.as_str()));
        output::print(&format!("{} is valid: {servers}, {agents}.\n", project.display(&project.file_name).display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
