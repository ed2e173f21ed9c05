//! A resolved cluster file, with its machines and its state.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clusterplan_engine::backend::Backend;
use clusterplan_engine::config::Config;
use clusterplan_engine::pipeline::{CheckedPlan, Pipeline};
use clusterplan_engine::types::parallel;
use clusterplan_providers::distro::{self, Sources};
use clusterplan_providers::live::LiveBackend;
use clusterplan_providers::local::{self, KeyFile, Secrets};
use clusterplan_providers::machine::Registry;
use clusterplan_providers::sim::Simulator;
use clusterplan_state::{Database, Lock};

use crate::error::Error;
use crate::local_files::LocalFiles;
use crate::project::Project;

/// The secrets that a command fetches before it begins. One for a login is fetched only when that is made.
#[derive(Clone, Copy)]
pub enum Needs {
    Logins,
    /// Those in the nodes' settings too.
    Nodes,
    Everything,
}

pub struct Session {
    pub config: Arc<Config>,
    pub store: Database,
    machines: Machines,
    /// Held for as long as a command that changes the cluster runs.
    _lock: Option<Lock>,
}

enum Machines {
    Live(LiveBackend),
    /// With the file that keeps its model.
    Simulated(Box<Simulator>, PathBuf),
}

impl Session {
    /// `changing` names a command that must be the only one to change this cluster from here.
    pub fn open(project: &Project, changing: Option<&str>, needs: Needs) -> Result<Self, Error> {
        let files = LocalFiles(project);
        let key_path = files.fingerprint_key();
        let key_file = KeyFile::read(&key_path).map_err(|error| Error::cannot("use", &key_path, error))?;
        let secrets = if project.simulate { Secrets::offline() } else { Secrets::live(project.folder.clone()) };
        let (secrets, providers) = (Arc::new(secrets), Registry::new(!project.simulate));
        let sources = match needs {
            Needs::Logins => Sources::offline(),
            Needs::Nodes => Sources { of_nodes: Arc::clone(&secrets), ..Sources::offline() },
            Needs::Everything => Sources { of_nodes: Arc::clone(&secrets), of_charts: Arc::clone(&secrets) },
        };
        let distributions = distro::distributions(sources, key_file.key());
        let resolve = || project.resolve(&project.folder, &distributions, &providers, "");
        // A command that changes the model must read it under the lock. Any other reads it beside the cluster file.
        let (resolved, early_model) = match project.simulate && changing.is_none() {
            true => parallel::join(resolve, || Some(files.read_model())),
            false => (resolve(), None),
        };
        let config = Arc::new(resolved?.0);
        // Only now, so that a mistyped -f leaves no folder behind.
        files.create_folder()?;
        // If another run has stored its key first, the fingerprints must be made again with that one.
        if !key_file.store().map_err(|error| Error::cannot("use", &key_path, error))? {
            return Session::open(project, changing, needs);
        }

        let state = files.state(&config);
        let lock = changing.map(|command| Lock::take(&state.with_added_extension("lock"), command)).transpose()?;
        let store = Database::open(&state, &config.cluster.name)?;
        let machines = if project.simulate {
            let model =
                early_model.unwrap_or_else(|| files.read_model())?.map_or_else(|| files.first_model(&config), Ok)?;
            Machines::Simulated(Box::new(Simulator::new(model)), files.simulator_model())
        } else {
            Machines::Live(distro::backend(Arc::clone(&config), files.environment(secrets, providers))?)
        };
        Ok(Session { config, store, machines, _lock: lock })
    }

    pub fn pipeline(&self) -> Pipeline<'_> {
        let backend: &dyn Backend = match &self.machines {
            Machines::Live(backend) => backend,
            Machines::Simulated(simulator, _) => simulator.as_ref(),
        };
        Pipeline { config: &self.config, backend, store: &self.store, simulated: self.simulator().is_some() }
    }

    /// Notes how long the plan should take. The simulator's times say nothing, and are in a database of their own.
    pub fn estimate(&self, checked: &mut CheckedPlan<'_>, parallelism: NonZeroUsize) {
        // More plans follow a provisional one, and their time is not known.
        if self.simulator().is_none() && !checked.report.operations.is_empty() && !checked.report.provisional {
            // A journal that cannot be read costs only the estimate.
            let time = self.store.timings().ok().and_then(|past| checked.present().plan.duration(&past, parallelism));
            checked.report.estimated_seconds = time.map(|time| time.as_secs_f64().ceil() as u64);
        }
    }

    pub fn simulator(&self) -> Option<&Simulator> {
        if let Machines::Simulated(simulator, _) = &self.machines { Some(simulator) } else { None }
    }

    pub fn live(&self) -> Result<&LiveBackend, Error> {
        match &self.machines {
            Machines::Live(backend) => Ok(backend),
            Machines::Simulated(..) => {
                Err(Error::invalid("a simulated cluster has no host or API to connect to; leave out --simulate"))
            }
        }
    }

    /// For a process that is about to end. It closes the state and the connections, but does not free each node in turn.
    pub fn close(self) {
        std::mem::forget(self.config);
        if let Machines::Simulated(simulator, _) = self.machines {
            std::mem::forget(simulator);
        }
    }

    /// Keeps the simulated machines for the next command. Real ones keep themselves.
    pub fn save_simulator(&self) -> Result<(), Error> {
        let Machines::Simulated(simulator, file) = &self.machines else { return Ok(()) };
        let bytes = serde_json::to_vec(&*simulator.model()).map_err(Error::local)?;
        local::write_private(file, &bytes).map_err(|error| Error::cannot("write", file, error))
    }
}
