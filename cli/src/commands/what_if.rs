use std::process::ExitCode;
use std::sync::Arc;

use clusterplan_engine::backend::Store;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::Seen;
use clusterplan_engine::report::what_if::{self, Loss, Scenario};
use clusterplan_engine::types::failure::ErrorCode;

use crate::error::{Error, Outcome};
use crate::format::Presentation;
use crate::project::Project;
use crate::render;
use crate::session::{Needs, Session};

/// Say what would happen if nodes were lost. Changes nothing on any machine
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clusterplan what-if                        List the single points of failure
  clusterplan what-if --lose w-1 --lose w-2  Lose two nodes together
  clusterplan what-if --lose zone=a")]
pub struct WhatIf {
    /// A node, or zone=ZONE. Without any, each node and each zone is tried
    #[arg(long, value_name = "NODE", value_delimiter = ',', value_parser = loss)]
    lose: Vec<Loss>,
    #[command(flatten)]
    presentation: Presentation,
    /// Exit with 2 if anything would go down
    #[arg(long)]
    detailed_exitcode: bool,
}

fn loss(text: &str) -> Result<Loss, &'static str> {
    match text.split_once('=') {
        None => Ok(Loss::Node(text.trim().into())),
        Some((key, zone)) if key.trim().eq_ignore_ascii_case("zone") => Ok(Loss::Zone(zone.trim().into())),
        Some(_) => Err("write a node's name, or zone=ZONE"),
    }
}

impl WhatIf {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = Session::open(project, None, Needs::Logins)?;
        let mut observed = session.pipeline().refresh().await?;
        let view = match &observed.cluster {
            Seen::Known(view) => view,
            Seen::Unknown { cause } => {
                return Err(Error::new(ErrorCode::Unreachable, format!("the cluster cannot be asked: {cause}")));
            }
        };
        let applications =
            session.pipeline().backend.applications(&Desired::declared(&session.config, &observed)).await?;
        let answer = what_if::WhatIf::of(&self.lose, &session.config.cluster, view, &applications, project.simulate)?;
        // For the simulator, which starts from the last real observation.
        observed.applications = Some(Arc::new(applications)).filter(|applications| !applications.nodes.is_empty());
        session.store.save_observation(&observed)?;

        let is_survey = self.lose.is_empty();
        self.presentation.print_as(
            &answer,
            || render::what_if::text(&answer, is_survey),
            |budget| render::what_if::markdown(&answer, is_survey, budget),
        )?;
        Ok(ExitCode::from(if self.detailed_exitcode && answer.scenarios.iter().any(Scenario::takes_down) {
            2
        } else {
            0
        }))
    }
}
