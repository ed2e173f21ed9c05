use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{self, Observed, Seen};
use clusterplan_engine::pipeline::Job;
use clusterplan_engine::types::failure::ErrorCode;
use clusterplan_engine::types::names::{HostKey, NodeName, Role};
use clusterplan_engine::types::options::{Goal, PlanOptions, Restore};
use clusterplan_engine::types::words::printable;
use clusterplan_providers::local::expand_home;
use serde::Serialize;

use crate::error::{Error, Outcome};
use crate::format::{Listing, Presentation};
use crate::local_files::LocalFiles;
use crate::project::Project;
use crate::render::table::table;
use crate::render::verification::Verdict;
use crate::rollout::Rollout;
use crate::session::{Needs, Session};
use crate::signals::Signals;
use crate::{output, terminal};

/// Save, list, verify, download and restore snapshots of etcd
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  clusterplan snapshot save                         Take one now
  clusterplan snapshot verify                       Check that the newest would restore
  clusterplan snapshot restore --from-server cp-1   Recover from a lost quorum")]
pub enum Snapshot {
    /// Take a snapshot now, and print its name
    Save,
    /// List the snapshots on the servers and in S3
    List {
        #[command(flatten)]
        listing: Listing,
    },
    /// Check that a snapshot would restore. Exits with 1 if it would not
    Verify {
        /// A snapshot's name, or a downloaded file. The newest by default
        name: Option<String>,
        /// Open the copy in S3, even if a server has one
        #[arg(long)]
        from_s3: bool,
        #[command(flatten)]
        presentation: Presentation,
    },
    /// Copy a snapshot here, with the tokens that open it
    Download {
        name: String,
        /// The folder to put it in
        #[arg(long, value_name = "FOLDER", default_value = ".")]
        to: PathBuf,
    },
    /// Put the cluster back to a snapshot. Shows the plan and asks first
    Restore {
        /// A snapshot's name, or a downloaded file
        #[arg(required_unless_present = "from_server")]
        name: Option<String>,
        /// After a lost quorum: rebuild the cluster from what this server holds
        #[arg(long, value_name = "NODE", conflicts_with = "name")]
        from_server: Option<NodeName>,
        #[command(flatten)]
        rollout: Rollout,
    },
}

#[derive(Serialize)]
struct Inventory {
    format_version: u32,
    simulated: bool,
    snapshots: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    snapshot: observed::Snapshot,
    /// Null for one in S3 or, on Talos, on this machine.
    node: Option<NodeName>,
    #[serde(skip)]
    place: Place,
}

#[derive(PartialEq)]
enum Place {
    Folder(PathBuf),
    Server(HostKey),
    Bucket,
}

impl Entry {
    fn host(&self) -> Option<&HostKey> {
        if let Place::Server(host) = &self.place { Some(host) } else { None }
    }

    fn place_name(&self) -> String {
        match (&self.node, &self.place) {
            (Some(node), _) => node.to_string(),
            (None, Place::Folder(folder)) => folder.display().to_string(),
            (None, _) => "S3".into(),
        }
    }
}

impl Snapshot {
    pub async fn run(self, project: &Project) -> Outcome {
        let open = || Session::open(project, None, Needs::Logins);
        match self {
            Snapshot::Save => save(&open()?).await.map(|()| ExitCode::SUCCESS),
            Snapshot::List { listing } => list(&open()?, &listing).await.map(|()| ExitCode::SUCCESS),
            Snapshot::Verify { name, from_s3, presentation } => {
                let session = open()?;
                if session.simulator().is_some() {
                    return Err(Error::invalid("a simulated snapshot has no data to verify; leave out --simulate"));
                }
                let observed = session.pipeline().refresh().await?;
                let (name, mut signals) = (name.as_deref().map(str::trim), Signals::listen()?);
                // The copy holds the cluster's secrets, so it must be deleted on Ctrl-C too.
                tokio::select! {
                    outcome = verify(&session, &observed, name, from_s3, &presentation) => outcome,
                    () = signals.next() => Err(Error::new(ErrorCode::Interrupted, "interrupted")),
                }
            }
            Snapshot::Download { name, to } => {
                download(&open()?, name.trim(), &expand_home(&to)).await.map(|()| ExitCode::SUCCESS)
            }
            Snapshot::Restore { name, from_server, rollout } => {
                let restore = from_server.map(Restore::Server).or(name.map(|name| to_restore(project, name.trim())));
                let options = PlanOptions { restore, ..PlanOptions::default() };
                rollout.run(project, Job { options, ..Job::new(Goal::Restore) }).await
            }
        }
    }
}

fn to_restore(project: &Project, name: &str) -> Restore {
    let saved_here = LocalFiles(project).snapshots().join(name);
    match source(name) {
        Restore::Named(_) if saved_here.is_file() => source(&saved_here.to_string_lossy()),
        source => source,
    }
}

fn source(name: &str) -> Restore {
    let path = expand_home(Path::new(name));
    match path.is_file() {
        true => Restore::File(std::path::absolute(&path).unwrap_or(path)),
        false => Restore::Named(name.to_owned()),
    }
}

async fn save(session: &Session) -> Result<(), Error> {
    let observed = session.pipeline().refresh().await?;
    if let Seen::Unknown { cause } = &observed.cluster {
        return Err(Error::new(
            ErrorCode::Unreachable,
            format!("no snapshot was taken, because the cluster does not answer: {cause}"),
        ));
    }
    let name = session.pipeline().backend.save_snapshot().await?;
    session.save_simulator()?;
    session.simulator().inspect(|_| terminal::tell("This snapshot is simulated."));
    output::print(&format!("{}\n", printable(&name)))
}

/// Names each server that could not be asked.
fn on_servers(session: &Session, observed: &Observed) -> Vec<Entry> {
    let mut entries = Vec::new();
    for server in Desired::declared(&session.config, observed).with_role(Role::Server).filter(|server| !server.skip) {
        let name = &server.identity.name;
        match observed.machine(&server.host) {
            Ok(machine) => entries.extend(machine.snapshots.iter().map(|snapshot| Entry {
                snapshot: snapshot.clone(),
                node: Some(name.clone()),
                place: Place::Server(server.host.clone()),
            })),
            Err(cause) => terminal::tell(&printable(&format!("The snapshots on {name} are not known: {cause}"))),
        }
    }
    entries
}

/// The oldest first.
async fn everywhere(session: &Session, observed: &Observed) -> Vec<Entry> {
    let mut entries = on_servers(session, observed);
    if let Ok(backend) = session.live() {
        if let Some((folder, found)) = backend.driver.local_snapshots() {
            let entry = |snapshot| Entry { snapshot, node: None, place: Place::Folder(folder.to_owned()) };
            entries.extend(found.into_iter().map(entry));
        }
        match backend.driver.snapshots_in_bucket().await.unwrap_or(Ok(Vec::new())) {
            Ok(found) => {
                entries.extend(found.into_iter().map(|snapshot| Entry { snapshot, node: None, place: Place::Bucket }));
            }
            Err(failure) => terminal::tell(&printable(&format!("The snapshots in S3 are not known: {failure}"))),
        }
    }
    entries.sort_by_key(|entry| entry.snapshot.taken_at);
    entries
}

/// The one of that name, or else the newest. The copy in S3 comes last, as it does for a restore.
async fn find(session: &Session, observed: &Observed, name: Option<&str>, from_s3: bool) -> Result<Entry, Error> {
    let mut all = everywhere(session, observed).await;
    all.retain(|entry| !from_s3 || entry.place == Place::Bucket);
    if from_s3 && !all.iter().any(|entry| name.is_none_or(|name| name == entry.snapshot.name)) {
        return Err(Error::invalid("no such snapshot was found in S3; see `clusterplan snapshot list`"));
    }
    let name = name.or(all.last().map(|newest| newest.snapshot.name.as_str())).map(str::to_owned);
    let name = name.ok_or_else(|| Error::invalid("there is no snapshot; take one with `clusterplan snapshot save`"))?;
    let copies = all.into_iter().filter(|entry| entry.snapshot.name == name && !name.contains('/'));
    copies.min_by_key(|entry| entry.place == Place::Bucket).ok_or_else(|| {
        Error::invalid(format!(
            "no server has a snapshot {name}, nor is it kept elsewhere; see `clusterplan snapshot list`"
        ))
    })
}

async fn verify(
    session: &Session,
    observed: &Observed,
    name: Option<&str>,
    from_s3: bool,
    presentation: &Presentation,
) -> Outcome {
    if from_s3 && session.config.cluster.snapshots.s3.is_none() {
        return Err(Error::invalid("the file has no `snapshots.s3`; leave out --from-s3"));
    }
    let driver = &session.live()?.driver;
    let (snapshot, place, verification) = match name.filter(|_| !from_s3).map(source) {
        Some(Restore::File(path)) => (path.display().to_string(), None, driver.verify_snapshot(&path, &path).await),
        _ => {
            let entry = find(session, observed, name, from_s3).await?;
            let (scratch, name) = (tempfile::tempdir().map_err(Error::local)?, &entry.snapshot.name);
            let path = match &entry.place {
                Place::Folder(folder) => folder.join(name),
                Place::Server(_) | Place::Bucket => {
                    let path = scratch.path().join(name);
                    driver.download_snapshot(entry.host(), &entry.snapshot, &path).await?;
                    path
                }
            };
            // A copy in S3 is for when the servers are lost, so what only they know must not count.
            let named = if entry.host().is_some() { path.as_path() } else { Path::new(name) };
            (name.clone(), Some(entry.place_name()), driver.verify_snapshot(&path, named).await)
        }
    };
    let verdict = Verdict::new(snapshot, place, verification);
    presentation.print_as(&verdict, || verdict.text(), |budget| verdict.markdown(budget))?;
    Ok(ExitCode::from(u8::from(!verdict.passed)))
}

async fn list(session: &Session, listing: &Listing) -> Result<(), Error> {
    let observed = session.pipeline().refresh().await?;
    let snapshots = everywhere(session, &observed).await;
    listing.print(&Inventory { format_version: 1, simulated: session.simulator().is_some(), snapshots }, |inventory| {
        let rows = inventory.snapshots.iter().map(|entry| {
            let (snapshot, place) = (&entry.snapshot, entry.place_name());
            let time = snapshot.taken_at.strftime("%F %T UTC").to_string();
            [snapshot.name.clone(), place, time, indicatif::HumanBytes(snapshot.bytes).to_string()]
        });
        let heading = [if inventory.simulated { "SIMULATED SNAPSHOT" } else { "SNAPSHOT" }, "ON", "TAKEN", "SIZE"];
        table(std::iter::once(heading.map(String::from)).chain(rows))
    })
}

async fn download(session: &Session, name: &str, folder: &Path) -> Result<(), Error> {
    let driver = &session.live()?.driver;
    let observed = session.pipeline().refresh().await?;
    let entry = find(session, &observed, Some(name), false).await?;
    if let Place::Folder(here) = &entry.place {
        let kind = session.config.cluster.distribution;
        return Err(Error::new(
            ErrorCode::Unsupported,
            format!("a {kind} cluster's snapshots are already here, in {}", here.display()),
        ));
    }
    let path = folder.join(name);
    if path.exists() {
        return Err(Error::invalid(format!("{} exists; name another folder with --to", path.display())));
    }
    terminal::tell(driver.download_snapshot(entry.host(), &entry.snapshot, &path).await?);
    output::print(&format!("{}\n", printable(&path.display().to_string())))
}
