//! The files that this machine keeps for a cluster file.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clusterplan_engine::config::Config;
use clusterplan_providers::live::LocalEnvironment;
use clusterplan_providers::local::{self, Secrets};
use clusterplan_providers::machine::Registry;
use clusterplan_providers::sim::Model;
use clusterplan_state::{Database, Lock};

use crate::error::Error;
use crate::project::Project;
use crate::terminal::Terminal;

#[derive(Clone, Copy)]
pub struct LocalFiles<'a>(pub &'a Project);

impl LocalFiles<'_> {
    /// With `--state X` the other local files are `X.NAME`; otherwise they are under `.clusterplan/`.
    fn path(self, name: &str) -> PathBuf {
        match &self.0.state {
            Some(state) => state.with_added_extension(name),
            None => self.0.folder.0.join(".clusterplan").join(name),
        }
    }

    pub fn create_folder(self) -> Result<(), Error> {
        let ignore = self.path(".gitignore");
        let folder = ignore.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder).map_err(|error| Error::cannot("create", folder, error))?;
        if self.0.state.is_none() && !ignore.exists() {
            local::write_private(&ignore, b"*\n").map_err(|error| Error::cannot("write", &ignore, error))?;
        }
        Ok(())
    }

    pub fn fingerprint_key(self) -> PathBuf {
        self.path("fingerprint.key")
    }

    /// For a distribution whose servers keep none.
    pub fn snapshots(self) -> PathBuf {
        self.path("snapshots")
    }

    pub fn environment(self, secrets: Arc<Secrets>, providers: Registry) -> LocalEnvironment {
        LocalEnvironment {
            secrets,
            providers,
            folder: self.0.folder.clone(),
            cache: self.path("cache"),
            snapshots: self.snapshots(),
            prompter: Arc::new(Terminal),
        }
    }

    pub fn state(self, config: &Config) -> PathBuf {
        if self.0.simulate { self.simulated_state() } else { self.real_state(config) }
    }

    fn real_state(self, config: &Config) -> PathBuf {
        self.0.state.clone().unwrap_or_else(|| self.path(&format!("{}.db", config.cluster.name)))
    }

    fn simulated_state(self) -> PathBuf {
        self.path("simulator.sqlite")
    }

    /// Opens the state, if there is any.
    pub fn store(self, config: &Config) -> Result<Option<Database>, Error> {
        let state = self.state(config);
        Ok(state.exists().then(|| Database::open(&state, &config.cluster.name)).transpose()?)
    }

    pub fn simulator_model(self) -> PathBuf {
        self.path("simulator.json")
    }

    /// Absent until something has been simulated.
    pub fn read_model(self) -> Result<Option<Model>, Error> {
        let file = self.simulator_model();
        let damaged =
            |error: &dyn Display| Error::cannot("read", &file, format!("{error}; run `clusterplan sim reset`"));
        match fs::read(&file) {
            Ok(bytes) => {
                let text = str::from_utf8(&bytes).map_err(|error| damaged(&error))?;
                serde_json::from_str(text).map(Some).map_err(|error| damaged(&error))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::cannot("read", &file, error)),
        }
    }

    /// A simulation starts from the real cluster, as that was last observed.
    pub fn first_model(self, config: &Config) -> Result<Model, Error> {
        let state = self.real_state(config);
        if !state.exists() {
            return Ok(Model::default());
        }
        let observed = Database::open(&state, &config.cluster.name)?.last_observation()?;
        Ok(observed.map(|observed| Model::from_observation(&observed, config)).unwrap_or_default())
    }

    pub fn reset_simulator(self) -> Result<(), Error> {
        let (model, state) = (self.simulator_model(), self.simulated_state());
        if !state.exists() && !model.exists() {
            return Ok(());
        }
        let _lock = Lock::take(&state.with_added_extension("lock"), "sim reset")?;
        let files = [model, state.with_extension("sqlite-wal"), state.with_extension("sqlite-shm"), state];
        for path in files.iter().filter(|path| path.exists()) {
            fs::remove_file(path).map_err(|error| Error::cannot("remove", path, error))?;
        }
        Ok(())
    }
}
