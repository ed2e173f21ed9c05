use std::net::Ipv4Addr;
use std::process::ExitCode;

use clusterplan_engine::words::printable;
use clusterplan_engine::world::Failure;
use clusterplan_providers::kubernetes::Entrance;
use tokio::net::TcpListener;

use crate::error::{Error, Outcome};
use crate::project::Project;
use crate::terminal;

pub const DEFAULT_PORT: &str = "16443";

/// Forward the Kubernetes API over SSH, until Ctrl-C. Goes with `kubeconfig --tunnel`
#[derive(clap::Args)]
pub struct Tunnel {
    /// The port to listen on, at 127.0.0.1
    #[arg(long, default_value = DEFAULT_PORT)]
    port: u16,
}

impl Tunnel {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = project.open(None)?;
        let cluster = session.k3s()?;
        cluster.access().await?;
        let cannot_listen =
            |error| Error::plain(format!("cannot listen on port {}: {error}; choose another with --port", self.port));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.map_err(cannot_listen)?;
        terminal::print(&format!(
            "The API is at https://{}. Press Ctrl-C to stop.\n",
            listener.local_addr().map_err(cannot_listen)?
        ))?;
        let complain = |failure: Failure| terminal::tell(&printable(&failure.cause));
        tokio::select! {
            error = cluster.serve(&listener, &complain) => Err(cannot_listen(error)),
            _ = tokio::signal::ctrl_c() => Ok(ExitCode::SUCCESS),
        }
    }
}
