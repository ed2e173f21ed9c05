use std::fs;
use std::io::ErrorKind;
use std::process::ExitCode;

use clusterplan_providers::local::write_new;

use crate::error::{Error, Outcome};
use crate::output;
use crate::project::Project;

/// Write a starter cluster file
#[derive(clap::Args)]
pub struct Init {
    /// What makes the machines
    #[arg(long, value_enum, default_value = "native", ignore_case = true)]
    provider: Provider,
    /// The same as `--provider lima`
    #[arg(long, conflicts_with = "provider")]
    lima: bool,
    /// What the nodes run
    #[arg(long, value_enum, default_value = "k3s", ignore_case = true)]
    distribution: Starter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Provider {
    /// Hosts that are already there
    Native,
    /// VMs under libvirt and QEMU
    Libvirt,
    /// Lima VMs on this machine
    Lima,
    /// VMs on Proxmox VE
    Proxmox,
}

impl Provider {
    fn starter(self) -> &'static str {
        match self {
            Provider::Native => include_str!("starter.toml"),
            Provider::Libvirt => include_str!("starter-libvirt.toml"),
            Provider::Lima => include_str!("starter-lima.toml"),
            Provider::Proxmox => include_str!("starter-proxmox.toml"),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Starter {
    K3s,
    Kubeadm,
}

impl Starter {
    /// The starters are written for K3s. These lines are what another distribution changes in them.
    fn adapt(self, text: &str) -> String {
        let line = |line: &str| match (self, line.split('=').next().unwrap_or_default().trim()) {
            (Starter::Kubeadm, "version") => {
                "distribution = \"kubeadm\"\nversion = \"v1.34.3\"               # an exact Kubernetes release\n".into()
            }
            (Starter::Kubeadm, "# disable") => String::new(),
            (Starter::Kubeadm, "# k3s") => "# kubelet = { maxPods = 200 }\n".into(),
            _ => line.to_owned(),
        };
        text.split_inclusive('\n').map(line).collect()
    }
}

impl Init {
    pub fn run(self, project: &Project) -> Outcome {
        let path = project.display(&project.file_name);
        let write = || {
            fs::create_dir_all(&project.folder.0)?;
            let text = if self.lima { Provider::Lima } else { self.provider }.starter();
            write_new(&path, self.distribution.adapt(text).as_bytes())
        };
        write().map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Error::invalid(format!("{} already exists; name another file with -f", path.display()))
            }
            _ => Error::cannot("write", &path, error),
        })?;
        output::print(&format!(
            "Wrote {}. Try it with `clusterplan apply --simulate{}`.\n",
            path.display(),
            project.flags()
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}
