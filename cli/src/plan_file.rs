//! The file that `plan --out` writes, and that other commands read.

use std::path::Path;

use clusterplan_engine::pipeline::CheckedPlan;
use clusterplan_engine::saved::SavedPlan;
use clusterplan_engine::types::options::PlanOptions;
use clusterplan_providers::local;

use crate::error::Error;
use crate::project::Project;
use crate::terminal;

const MAX_PLAN_BYTES: usize = 256 << 20;

pub fn read(path: &Path) -> Result<SavedPlan, Error> {
    let cannot = |cause: &dyn std::fmt::Display| Error::invalid(format!("cannot read {}: {cause}", path.display()));
    match local::read_bounded(path, MAX_PLAN_BYTES).map_err(|error| cannot(&error))? {
        bytes if bytes.len() > MAX_PLAN_BYTES => Err(cannot(&"it is larger than 256 MiB")),
        bytes => SavedPlan::read(&bytes).map_err(|error| cannot(&error)),
    }
}

/// Overwrites only another saved plan, and tells how to apply the new one.
pub fn save(project: &Project, checked: &CheckedPlan<'_>, options: &PlanOptions, path: &Path) -> Result<(), Error> {
    if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) && read(path).is_err() {
        return Err(Error::invalid(format!(
            "{} exists and is not a saved plan; name another file with --out",
            path.display()
        )));
    }
    let salt = local::random_hex(16).map_err(Error::local)?;
    let (offline, _) = project.resolve_offline(&project.folder, &salt, "")?;
    let bytes = serde_json::to_vec(&SavedPlan::new(&checked.present(), &offline, salt)).map_err(Error::local)?;
    local::write_private(path, &bytes).map_err(|error| Error::cannot("write", path, error))?;
    let flags = if options.flags().is_empty() { "" } else { ", and the same flags" };
    let simulate = if project.simulate { " --simulate" } else { "" };
    let command = format!("clusterplan apply {}{}{simulate}", terminal::quoted(path), project.flags());
    terminal::tell(&format!("Saved the plan. Run it with `{command}`{flags}."));
    Ok(())
}
