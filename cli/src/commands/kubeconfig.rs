use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clusterplan_providers::local;

use crate::error::{Error, Outcome};
use crate::project::Project;
use crate::terminal;

/// Print an administrator's kubeconfig, or merge it into yours
#[derive(clap::Args)]
pub struct Kubeconfig {
    /// Merge under the cluster's name [default FILE: the first in $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    merge: Option<Option<PathBuf>>,
    /// Point at `clusterplan tunnel` on this port
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = super::tunnel::DEFAULT_PORT)]
    tunnel: Option<u16>,
}

impl Kubeconfig {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = project.open(None)?;
        let mut access = session.real_cluster()?.access().await?;
        if let Some(port) = self.tunnel {
            access.kubeconfig.url = format!("https://127.0.0.1:{port}");
            access.kubeconfig.is_certified = true;
        } else if let Some(caveat) = access.caveat {
            terminal::tell(caveat);
        }
        let Some(path) = self.merge.map(|path| local::expand_home(&path.unwrap_or_else(default_file))) else {
            terminal::print(&access.kubeconfig.merged_into("").map_err(Error::plain)?)?;
            return Ok(ExitCode::SUCCESS);
        };
        let merge = || {
            let existing = match std::fs::read_to_string(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
                read => read.map_err(|error| error.to_string())?,
            };
            local::write_private(&path, access.kubeconfig.merged_into(&existing)?.as_bytes())
                .map_err(|error| error.to_string())
        };
        merge().map_err(|cause| {
            Error::plain(format!("cannot merge into {}, which is left as it was: {cause}", path.display()))
        })?;
        terminal::print(&format!("Merged the context {} into {}.\n", session.desired.cluster.name, path.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn default_file() -> PathBuf {
    let listed =
        std::env::var_os("KUBECONFIG").and_then(|list| std::env::split_paths(&list).find(|path| path != Path::new("")));
    listed.unwrap_or("~/.kube/config".into())
}
