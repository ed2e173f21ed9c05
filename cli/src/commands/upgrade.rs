use std::collections::BTreeSet;
use std::process::ExitCode;

use clusterplan_engine::backend::Observer;
use clusterplan_engine::config::{Config, Origin};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Observed, Seen};
use clusterplan_engine::report::upgrade::{self as report, Evidence, Status};
use clusterplan_engine::types::failure::ErrorCode;
use clusterplan_engine::types::options::PlanOptions;
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words;
use clusterplan_engine::upgrade::{Usage, edit, path, planned};
use clusterplan_providers::kubernetes::releases;
use clusterplan_providers::local;

use crate::error::{Error, Outcome};
use crate::format::Presentation;
use crate::local_files::LocalFiles;
use crate::project::Project;
use crate::render;
use crate::session::{Needs, Session};
use crate::terminal;

/// Show the way to a later release, and what stands in it. Changes nothing on any machine
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clusterplan upgrade                                  Show each step to the newest release
  clusterplan upgrade --write                          Put the next safe version in the file
  clusterplan upgrade --to v1.35.4+k3s1 --no-refresh   Check the files, with no network")]
pub struct Upgrade {
    /// The release to reach [default: the newest]
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
    /// Put the first step's version in the cluster file, unless something blocks it
    #[arg(long)]
    write: bool,
    /// Ask neither the machines nor the cluster
    #[arg(long)]
    no_refresh: bool,
    #[command(flatten)]
    presentation: Presentation,
}

impl Upgrade {
    pub async fn run(self, project: &Project) -> Outcome {
        let session = (!self.no_refresh).then(|| Session::open(project, None, Needs::Logins)).transpose()?;
        let (config, observed) = match &session {
            Some(session) => {
                let observed = session.pipeline().refresh().await?;
                let (stacks, _) =
                    session.pipeline().backend.stacks(&session.config, &PlanOptions::default(), None).await;
                (session.config.with_stacks(stacks), observed)
            }
            None => {
                let (config, _) = project.resolve_offline(&project.folder, "", "")?;
                let store = LocalFiles(project).store(&config)?;
                let stored = store.map(|store| store.last_observation()).transpose()?.flatten();
                (config, stored.unwrap_or_else(Observed::nothing))
            }
        };
        let stacks = config.stacks.iter().map(|(name, stack)| (name.clone(), stack.with_secrets_unread()));
        let desired = Desired::declared(&config.with_stacks(stacks.collect()), &observed);

        let running = planned::running(&desired, &observed).map(|(oldest, _)| oldest);
        let from = running.unwrap_or(desired.oldest_server_version());
        let guess = || format!("no server's version was seen, so the path begins at the file's {from}");
        let mut unchecked = Vec::from_iter(running.is_none().then(guess));
        self.to.map(|to| path::check_target(from, to)).transpose()?;
        let releases = self.releases(project, &config, from, &mut unchecked).await?;
        let to = self.to.or(releases.last().copied()).unwrap_or(from);
        path::check_target(from, to)?;
        let steps = path::steps(&desired, from, to, &releases);

        let backend = session.as_ref().map(|session| session.pipeline().backend as &dyn Observer);
        let usage = match (backend, &observed.cluster) {
            (None, _) => Usage::unknown("--no-refresh was given"),
            (_, Seen::Unknown { cause }) => Usage::unknown(&format!("the cluster cannot be asked: {cause}")),
            (Some(backend), Seen::Known(_)) => backend.usage().await,
        };
        let usage = Usage { today: Some(jiff::Zoned::now().date()), ..usage };
        let (desired, observed, simulated) = (&desired, &observed, project.simulate);
        let hosts = backend.filter(|_| !simulated);
        let evidence = Evidence { desired, observed, usage: &usage, hosts, unchecked, simulated };
        let answer = report::Upgrade::of(from, &steps, evidence).await;
        self.presentation.print_as(
            &answer,
            || render::upgrade::text(&answer),
            |budget| render::upgrade::markdown(&answer, budget),
        )?;

        let Some(first) = answer.steps.first() else { return Ok(ExitCode::SUCCESS) };
        if answer.is_blocked() {
            let causes = first.findings.iter().filter(|finding| finding.blocks).map(|finding| finding.message.clone());
            return Err(Error::with_details(
                ErrorCode::Blocked,
                format!("the upgrade to {} is blocked", first.version),
                causes.collect(),
            ));
        }
        if self.write {
            let may_exist = running.is_some() || observed.hosts.values().any(|host| host.known().is_none());
            let is_blind = may_exist && (usage.releases.known().is_none() || usage.requests.known().is_none());
            let cause = match answer.next {
                None if first.status == Status::Unknown => "what it removes is unknown; set `version` by hand",
                None => "none of its releases was found; name one with --to",
                Some(_) if is_blind && hosts.is_some() => {
                    "the cluster could not be checked; pass --no-refresh to go by the files alone"
                }
                Some(next) if next < config.cluster.version => "the file names a later one, which is not applied yet",
                Some(next) => return write(project, &config, next),
            };
            return Err(Error::invalid(format!("{} was not written: {cause}", first.version)));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// With `--to`, the releases only make the steps on the way exact, so the command can do without them.
    async fn releases(
        &self,
        project: &Project,
        config: &Config,
        from: Version,
        unchecked: &mut Vec<String>,
    ) -> Result<BTreeSet<Version>, Error> {
        let origin = &config.artifacts.origin;
        let may_look = matches!(origin, Origin::Folder(_)) || !(self.no_refresh || project.simulate);
        if self.to.is_some_and(|to| !may_look || to.minors_after(from) < 2) {
            return Ok(BTreeSet::new());
        }
        match releases::find(path::channels(config), origin, &project.folder, from, self.to).await {
            Err(cause) if self.to.is_some() => {
                unchecked.push(format!("the releases on the way were not found: {cause}"));
                Ok(BTreeSet::new())
            }
            found => found.map_err(|cause| {
                Error::new(ErrorCode::Unreachable, format!("no release was found: {cause}; name one with --to"))
            }),
        }
    }
}

fn write(project: &Project, config: &Config, version: Version) -> Outcome {
    if version == config.cluster.version {
        terminal::tell(&format!("The file names {version} already."));
        return Ok(ExitCode::SUCCESS);
    }
    let edited = edit::with_version(&project.folder, &project.file_name, version)?;
    let (new, _) = project
        .resolve_offline(&edited, "", "")
        .map_err(|_| Error::invalid(format!("{version} was not written: the file would not be valid with it")))?;
    let (path, shown) = (project.folder.locate(&edited.path), project.display(&edited.path));
    let replace = || {
        // Opened only to learn whether the user may write to it, which a rename would not ask.
        let permissions = std::fs::File::options().write(true).open(&path)?.metadata()?.permissions();
        local::write_private(&path, edited.text.as_bytes())?;
        std::fs::set_permissions(&path, permissions)
    };
    replace().map_err(|error| Error::cannot("write", &shown, error))?;
    let flags = format!("{}{}", project.flags(), if project.simulate { " --simulate" } else { "" });
    terminal::tell(&format!("Wrote {version} to {}. Review it with `clusterplan plan{flags}`.", shown.display()));
    let nodes = new.nodes.values().map(|node| (node.identity.name.as_str(), node));
    let all = nodes.chain(new.pools.iter().map(|pool| (pool.name.as_str(), &pool.template)));
    let held = words::list(all.filter(|(_, node)| node.version < version).map(|(name, _)| name), 10);
    if !held.is_empty() {
        terminal::tell(&format!("A `version` of their own still holds back {held}."));
    }
    Ok(ExitCode::SUCCESS)
}
