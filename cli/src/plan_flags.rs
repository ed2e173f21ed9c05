//! The flags that ask `plan` and `apply` for more, or less, than the cluster file does.

use std::path::{Path, PathBuf};

use clusterplan_engine::types::names::NodeName;
use clusterplan_engine::types::options::{PlanOptions, Reboot};
use clusterplan_providers::local::read_bounded;

use crate::error::Error;
use crate::options::local_path;

const MAX_SCRIPT_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
#[group(id = "request")]
pub struct Flags {
    /// Drain and reboot each node in turn; with =needed, those whose updates await a reboot
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "all", ignore_case = true)]
    reboot: Option<Which>,
    /// A file to run as root on each node, between its drain and its reboot
    #[arg(long, value_name = "SCRIPT", requires = "reboot", value_parser = local_path())]
    run: Option<PathBuf>,
    /// Restart each node in turn with new certificates
    #[arg(long)]
    rotate_certs: bool,
    /// Wipe this node, or make its machine anew, and join it again
    #[arg(long, value_name = "NODE", value_delimiter = ',', value_parser = |text: &str| text.trim().to_lowercase().parse::<NodeName>())]
    replace: Vec<NodeName>,
    /// Leave out all but this node, pool, stack or chart
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Consent to taking down the workloads that `rollout.keep_up` names
    #[arg(long)]
    allow_downtime: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Which {
    All,
    Needed,
}

impl Flags {
    pub fn options(&self) -> Result<PlanOptions, Error> {
        Ok(PlanOptions {
            reboot: self.reboot.map(|which| match which {
                Which::All => Reboot::Always,
                Which::Needed => Reboot::IfNeeded,
            }),
            script: self.run.as_deref().map(read_script).transpose()?,
            rotate_certs: self.rotate_certs,
            allows_downtime: self.allow_downtime,
            replace: self.replace.iter().cloned().collect(),
            only: self.only.iter().map(|name| name.trim().to_lowercase()).collect(),
            ..PlanOptions::default()
        })
    }
}

fn read_script(path: &Path) -> Result<String, Error> {
    let cannot = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("--run cannot use the file {}: {cause}", path.display()))
    };
    let bytes = read_bounded(path, MAX_SCRIPT_BYTES).map_err(|error| cannot(&error))?;
    if bytes.len() > MAX_SCRIPT_BYTES {
        return Err(cannot(&"it is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| cannot(&"it is not UTF-8 text"))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(if text.starts_with("#!") { text } else { format!("#!/bin/sh -e\n{text}") })
}
