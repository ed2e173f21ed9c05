use std::net::Ipv4Addr;
use std::process::ExitCode;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::words::printable;
use tokio::net::TcpListener;

use crate::error::{Error, Outcome};
use crate::project::Project;
use crate::session::{Needs, Session};
use crate::{output, terminal};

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
        let session = Session::open(project, None, Needs::Logins)?;
        let tunnel = session.live()?.driver.tunnel()?;
        session.live()?.access().await?;
        let cannot_listen =
            |error| Error::local(format!("cannot listen on port {}: {error}; choose another with --port", self.port));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.map_err(cannot_listen)?;
        output::print(&format!(
            "The API is at https://{}. Press Ctrl-C to stop.\n",
            listener.local_addr().map_err(cannot_listen)?
        ))?;
        let complain = |failure: Failure| terminal::tell(&printable(&failure.cause));
        tokio::select! {
            error = tunnel.serve(&listener, &complain) => Err(cannot_listen(error)),
            _ = tokio::signal::ctrl_c() => Ok(ExitCode::SUCCESS),
        }
    }
}
