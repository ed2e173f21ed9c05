use std::process::ExitCode;

use clusterplan_engine::names::Role;
use clusterplan_engine::words::count;

use crate::error::Outcome;
use crate::project::Project;
use crate::{render, terminal};

/// Check the cluster file, without any network or secret
#[derive(clap::Args)]
pub struct Validate;

impl Validate {
    pub fn run(self, project: &Project) -> Outcome {
        let (desired, warnings) = project.resolve_offline(&project.folder, "", "")?;
        if warnings.iter().next().is_some() {
            terminal::tell(&render::problems::render(&warnings, |path| project.display(path).display().to_string()));
        }
        let desired = desired.fitted_to(&clusterplan_engine::observed::Observed::nothing());
        let [servers, agents] =
            [Role::Server, Role::Agent].map(|role| count(desired.with_role(role).count(), role.as_str()));
        terminal::print(&format!(
            "{} is valid: {servers}, {agents}.\n",
            project.display(&project.file_name).display()
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}
