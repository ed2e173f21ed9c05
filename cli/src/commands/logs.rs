use std::process::ExitCode;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::masking::Lines;
use clusterplan_engine::types::names::NodeName;
use clusterplan_engine::types::words::{nearest, printable};
use futures::TryStreamExt;

use crate::error::{Error, Outcome};
use crate::output;
use crate::project::Project;
use crate::session::{Needs, Session};

/// Show the end of a node's log: K3s's, or the kubelet's
#[derive(clap::Args)]
pub struct Logs {
    #[arg(value_parser = |text: &str| text.trim().to_lowercase().parse::<NodeName>())]
    node: NodeName,
    /// Go on showing new lines, until Ctrl-C
    #[arg(long)]
    follow: bool,
}

impl Logs {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = Session::open(project, None, Needs::Logins)?;
        let (name, driver) = (&self.node, &session.live()?.driver);
        let observed = session.pipeline().refresh().await?;
        let desired = Desired::declared(&session.config, &observed);
        let node = desired.nodes.get(name).ok_or_else(|| {
            let hint = nearest(name.as_str(), desired.nodes.keys().map(NodeName::as_str));
            let hint = hint.map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default();
            Error::invalid(format!("{name} is not in the file{hint}"))
        })?;
        let unread = |failure: Failure| failure.context(format!("cannot read the log of {name}"));
        let mut lines = driver.log(node, self.follow).await.map_err(unread)?;
        while let Some(line) = lines.try_next().await.map_err(unread)? {
            output::print(&format!("{}\n", printable(&Lines::default().mask(&line))))?;
        }
        match self.follow {
            true => Err(Error::new(ErrorCode::Unreachable, format!("the connection to {name} has ended"))),
            false => Ok(ExitCode::SUCCESS),
        }
    }
}
