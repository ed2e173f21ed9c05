use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clusterplan_providers::kubernetes::users::User;
use clusterplan_providers::local;

use crate::error::{Error, Outcome};
use crate::project::Project;
use crate::session::{Needs, Session};
use crate::{output, terminal};

/// Print a kubeconfig, or merge it into yours. Without --user it is the administrator's
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clusterplan kubeconfig --merge               Add the cluster to your kubeconfig
  clusterplan kubeconfig --user dev --ttl 8h   Print a credential that expires")]
pub struct Kubeconfig {
    /// Merge under the cluster's name [default FILE: the first in $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    merge: Option<Option<PathBuf>>,
    /// Point at `clusterplan tunnel` on this port
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = super::tunnel::DEFAULT_PORT)]
    tunnel: Option<u16>,
    /// Issue a credential for this user, who may do what RBAC grants
    #[arg(long, value_name = "NAME", value_parser = subject)]
    user: Option<String>,
    /// The user's group
    #[arg(long, value_name = "NAME", requires = "user", value_parser = subject)]
    group: Option<String>,
    /// How long the user's credential lasts [default: 8h]
    #[arg(long, value_name = "TIME", requires = "user", value_parser = lifetime)]
    ttl: Option<Duration>,
}

fn subject(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_plain = (1..=64).contains(&name.len()) && !name.starts_with("system:") && !name.contains(char::is_control);
    is_plain.then(|| name.to_owned()).ok_or("write 1 to 64 characters, not starting with `system:`")
}

/// Kubernetes signs for no less, and by default for no more.
fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let span = text.trim().to_lowercase().parse::<jiff::Span>().ok();
    let duration = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let within_limits = duration.filter(|duration| (600..=365 * 86_400).contains(&duration.as_secs()));
    within_limits.map(|duration| duration.unsigned_abs()).ok_or("write a time from 10m to 365d, such as 8h")
}

impl Kubeconfig {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = Session::open(project, None, Needs::Logins)?;
        if self.tunnel.is_some() {
            session.live()?.driver.tunnel()?;
        }
        let mut access = session.live()?.access().await?;
        if let Some(name) = self.user {
            let user = User { name, group: self.group, lifetime: self.ttl.unwrap_or(Duration::from_secs(8 * 3600)) };
            access.narrow(session.live()?.api(), &user).await?;
            terminal::tell("The credential cannot be revoked, and may do only what RBAC grants its user or group.");
        }
        if let Some(port) = self.tunnel {
            access.kubeconfig.url = format!("https://127.0.0.1:{port}");
            access.kubeconfig.is_certified = access.certifies_loopback;
        } else if let Some(caveat) = access.caveat {
            terminal::tell(caveat);
        }
        let Some(path) = self.merge.map(|path| local::expand_home(&path.unwrap_or_else(default_file))) else {
            output::print(&access.kubeconfig.merged_into("").map_err(Error::local)?)?;
            return Ok(ExitCode::SUCCESS);
        };
        let merge = || {
            let existing = match local::read_text(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
                read => read.map_err(|error| error.to_string())?,
            };
            local::write_private(&path, access.kubeconfig.merged_into(&existing)?.as_bytes())
                .map_err(|error| error.to_string())
        };
        merge().map_err(|cause| {
            Error::local(format!("cannot merge into {}, which is left as it was: {cause}", path.display()))
        })?;
        output::print(&format!("Merged the context {} into {}.\n", access.kubeconfig.context(), path.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn default_file() -> PathBuf {
    let listed =
        std::env::var_os("KUBECONFIG").and_then(|list| std::env::split_paths(&list).find(|path| path != Path::new("")));
    listed.unwrap_or("~/.kube/config".into())
}
