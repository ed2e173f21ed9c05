//! Compares the working tree with a git revision.

use clusterplan_engine::config::Config;
use clusterplan_engine::config::resolve::Written;
use clusterplan_engine::pipeline::CheckedPlan;
use clusterplan_engine::report::Report;
use clusterplan_engine::types::failure::ErrorCode;
use clusterplan_engine::types::options::PlanOptions;
use clusterplan_engine::types::stacks::{Renderings, Stacks};
use clusterplan_providers::local::{Commit, Repository};
use clusterplan_providers::programs::{FileTree, Reviewer};

use crate::error::Error;
use crate::project::Project;

fn repository(project: &Project, flag: &str) -> Result<Repository, Error> {
    Repository::around(&project.folder.0).map_err(|failure| {
        // Unless git could not be run, the flag is at fault: this folder is in no usable repository.
        let failure = failure.or_code(ErrorCode::InvalidInput);
        Error::new(failure.code, format!("{flag} needs a git repository: {failure}"))
    })
}

/// The cluster file at the revision, and now. The former need not be valid.
pub fn edits_since(project: &Project, revision: &str) -> Result<[Written; 2], Error> {
    let repository = repository(project, "--base")?;
    let then = repository.at(revision).map_err(Error::invalid)?;
    let (old, new) = (project.read_all(&then).0, project.read_all(&project.folder).0);
    Ok([
        Written::read(&then, &project.file_name, old.as_ref()),
        Written::read(&project.folder, &project.file_name, new.as_ref()),
    ])
}

pub async fn against(project: &Project, revision: &str, options: &PlanOptions, renders: bool) -> Result<Report, Error> {
    let repository = repository(project, "--against")?;
    let then = repository.at(revision).map_err(Error::invalid)?;
    let (mut new, _) = project.resolve_offline(&repository, "", "")?;
    let old =
        then.has(&project.file_name).then(|| project.resolve_offline(&then, "", &format!("{revision}:"))).transpose();
    let old = old.map_err(|_| {
        Error::invalid(format!(
            "the cluster file is valid now, but was not at {revision}, so the two cannot be compared"
        ))
    })?;
    let old = old.map(|(old, _)| old);
    let before = Written::read(&then, &project.file_name, old.as_ref());
    let after = Written::read(&repository, &project.file_name, Some(&new));

    let mut former = old.as_ref().map(|old| old.stacks.clone()).unwrap_or_default();
    let mut warnings = excuse_old_faults(&mut former, &mut new.stacks);
    let mut renderings = Renderings::new();
    if renders {
        renderings = render(project, &repository, &then, (&mut former, &mut new), &mut warnings).await?;
    }
    let old = old.map(|old| old.with_stacks(former).with_stacks_by_inputs());
    let new = new.with_stacks_by_inputs();
    let mut report = CheckedPlan::between(old.as_ref(), &new, options, renderings, project.simulate)?.report;
    warnings.into_iter().for_each(|warning| report.warn(warning));
    report.add_settings(revision, &before, &after);
    Ok(report)
}

/// A fault that the revision has too, such as a base in a submodule, is not the edit's. Returns warnings of those.
fn excuse_old_faults(former: &mut Stacks, stacks: &mut Stacks) -> Vec<String> {
    let faulty = former.iter_mut().filter_map(|(name, stack)| stack.fault.take().map(|_| name));
    faulty.filter_map(|name| Some(format!("in {name}, {}", stacks.get_mut(name)?.fault.take()?))).collect()
}

async fn render(
    project: &Project,
    repository: &Repository,
    then: &Commit<'_>,
    (former, new): (&mut Stacks, &mut Config),
    warnings: &mut Vec<String>,
) -> Result<Renderings, Error> {
    let (reviewer, tracked, prefix) = (Reviewer::new()?, repository.tracked()?, repository.prefix());
    let trees = [FileTree { source: then, prefix }, FileTree { source: &tracked, prefix }];
    warnings.extend(reviewer.stacks([former, &mut new.stacks], trees).await);

    // A template can print any file or value that it is given, in any encoding, so it gets none that git does not track.
    let known = project.read_all(&tracked).0.map(|config| config.stacks).unwrap_or_default();
    let (mut public, mut renderings) = (new.stacks.clone(), Renderings::new());
    for (name, stack) in &mut public {
        if stack.chart.take_if(|chart| known.get(name).and_then(|stack| stack.chart.as_ref()) != Some(chart)).is_some()
        {
            renderings.insert(name.clone(), Err("it needs files that git does not track".into()));
        }
    }
    renderings.extend(reviewer.charts([former, &public], new.cluster.version).await);
    Ok(renderings)
}
