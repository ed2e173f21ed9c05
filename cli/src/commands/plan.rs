use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clusterplan_engine::pipeline::CheckedPlan;
use clusterplan_engine::report::Report;
use clusterplan_engine::types::options::Goal;

use crate::checkout::Checkout;
use crate::error::{Error, Outcome};
use crate::format::Presentation;
use crate::options::local_path;
use crate::project::Project;
use crate::session::{Needs, Session};
use crate::{plan_file, plan_flags, review, rollout};

/// Show what would change, and what that disrupts. Changes nothing on any machine
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clusterplan plan --against main --format markdown   Review an edit, with no credentials
  clusterplan plan --out reviewed.plan                Save the plan, to apply exactly that
  clusterplan plan --detailed-exitcode                Exit with 2 on changes or drift")]
pub struct Plan {
    #[command(flatten)]
    presentation: Presentation,
    /// Save the plan, for `apply FILE` and `show FILE`
    #[arg(long, value_name = "FILE", conflicts_with = "against", value_parser = local_path())]
    out: Option<PathBuf>,
    #[command(flatten)]
    comparison: Comparison,
    /// Exit with 2 if there are changes or drift
    #[arg(long)]
    detailed_exitcode: bool,
}

/// What the cluster file is compared with, if not with the machines.
#[derive(clap::Args)]
pub struct Comparison {
    /// Compare with the cluster file at a git revision. Needs no credential, state or network
    #[arg(long, value_name = "REV")]
    against: Option<String>,
    /// With --against: run helm and kustomize, and download what is public and pinned
    #[arg(long, requires = "against")]
    render: bool,
    /// List the edits since this git revision that cause no operation
    #[arg(long, value_name = "REV", conflicts_with = "against")]
    base: Option<String>,
    /// Compare with the last stored observation
    #[arg(long, conflicts_with = "against")]
    no_refresh: bool,
    #[command(flatten)]
    flags: plan_flags::Flags,
}

impl Plan {
    pub async fn run(self, project: &Project) -> Outcome {
        let report = self.comparison.plan(project, self.out.as_deref()).await?;
        self.presentation.print(&report)?;
        rollout::fail_if_blocked(&report)?;
        let has_changes = !report.operations.is_empty() || !report.drift.is_empty();
        Ok(ExitCode::from(if self.detailed_exitcode && has_changes { 2 } else { 0 }))
    }
}

impl Comparison {
    pub async fn plan(&self, project: &Project, out: Option<&Path>) -> Result<Report, Error> {
        let options = self.flags.options()?;
        if let Some(revision) = &self.against {
            return review::against(project, revision, &options, self.render).await;
        }
        let edits = self.base.as_ref().map(|revision| review::edits_since(project, revision)).transpose()?;
        let session = Session::open(project, None, Needs::Everything)?;

        let mut checked = if self.no_refresh {
            let observed = session.store.last_observation()?;
            let observed =
                observed.ok_or(Error::invalid("no observation is stored yet; plan once without --no-refresh"))?;
            CheckedPlan::from_stored(&session.config, &options, observed, project.simulate)?
        } else {
            session.pipeline().plan(Goal::Converge, &options).await?
        };
        checked.report.warnings.extend(Checkout::of(project, &checked).warning);
        session.estimate(&mut checked, rollout::PARALLELISM);
        if let Some((revision, [before, after])) = self.base.as_ref().zip(edits) {
            checked.report.add_settings(revision, &before, &after);
        }
        if let Some(path) = out {
            plan_file::save(project, &checked, &options, path)?;
        }
        let report = checked.into_report();
        session.close();
        Ok(report)
    }
}
