//! A cluster file, and the local files that belong to it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::session::Session;
use clusterplan_engine::config::load::{Source, Text};
use clusterplan_engine::config::resolve::resolve;
use clusterplan_engine::config::{Config, Distribution, Distributions};
use clusterplan_engine::types::names::DistributionKind;
use clusterplan_engine::types::problem::Problems;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::words;
use clusterplan_providers::distro::{self, Sources};
use clusterplan_providers::live::{LiveBackend, LocalEnvironment};
use clusterplan_providers::local::{self, Folder, KeyFile, Secrets};
use clusterplan_providers::machine::Registry;
use clusterplan_providers::sim::{Model, Simulator};
use clusterplan_state::{Database, Lock};

use crate::error::Error;
use crate::options::{DEFAULT_FILE, Options};
use crate::render;
use crate::session::Machines;
use crate::terminal::{self, Terminal};

#[derive(Clone)]
pub struct Project {
    pub folder: Folder,
    pub file_name: PathBuf,
    pub simulate: bool,
    state: Option<PathBuf>,
}

/// The secrets that a command fetches before it begins. One for a login is fetched only when that is made.
#[derive(Clone, Copy)]
pub enum Needs {
    Logins,
    /// Those in the nodes' settings too.
    Nodes,
    Everything,
}

fn offline(key: &str) -> impl Fn(DistributionKind) -> Arc<dyn Distribution> {
    distro::distributions(Sources::offline(), FingerprintKey::new(key.as_bytes()))
}

impl Project {
    pub fn new(options: Options) -> Self {
        let file = options.file;
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Project {
            folder: Folder(folder.to_owned()),
            file_name: file.file_name().unwrap_or_default().into(),
            simulate: options.simulate,
            state: options.state,
        }
    }

    /// A file of this folder, as the user would name it.
    pub fn display(&self, path: &Path) -> PathBuf {
        if self.folder.0 == Path::new(".") { path.to_owned() } else { self.folder.0.join(path) }
    }

    /// The flags that lead another command to this cluster file and its state, each after a space.
    pub fn flags(&self) -> String {
        let file = Some(self.display(&self.file_name)).filter(|file| file != Path::new(DEFAULT_FILE));
        let given = [("-f", file.as_ref()), ("--state", self.state.as_ref())];
        given.into_iter().filter_map(|(flag, path)| Some(format!(" {flag} {}", terminal::quoted(path?)))).collect()
    }

    /// Prints the problems if any is an error. `origin` says where the files came from, if not from the folder.
    fn resolve(
        &self,
        source: &dyn Source,
        distributions: &Distributions<'_>,
        providers: &Registry,
        origin: &str,
    ) -> Result<(Config, Problems), Error> {
        match resolve(source, &self.file_name, distributions, providers) {
            (Some(config), problems) => Ok((config, problems)),
            (None, problems) => {
                self.tell(&problems, origin);
                Err(self.invalid(problems.mistakes(), origin))
            }
        }
    }

    pub fn tell(&self, problems: &Problems, origin: &str) {
        terminal::tell(&render::problems::render(problems, |path| format!("{origin}{}", self.display(path).display())));
    }

    pub fn invalid(&self, mistakes: usize, origin: &str) -> Error {
        Error::invalid(format!(
            "{origin}{} has {}",
            self.display(&self.file_name).display(),
            words::count(mistakes, "error")
        ))
    }

    /// Resolves without fetching any secret. `key` matters only if fingerprints are kept.
    pub fn resolve_offline(&self, source: &dyn Source, key: &str, origin: &str) -> Result<(Config, Problems), Error> {
        self.resolve(source, &offline(key), &Registry::new(false), origin)
    }

    /// Reads every file that the cluster file leads to, offline, and says nothing of any mistake.
    pub fn read_all(&self, source: &dyn Source) -> (Option<Config>, Problems) {
        resolve(source, &self.file_name, &offline(""), &Registry::new(false))
    }

    /// With `--state X` the other local files are `X.NAME`; otherwise they are under `.clusterplan/`.
    fn local(&self, name: &str) -> PathBuf {
        self.state
            .as_ref()
            .map_or(self.folder.0.join(".clusterplan").join(name), |state| state.with_added_extension(name))
    }

    fn prepare_folder(&self) -> Result<(), Error> {
        let ignore = self.local(".gitignore");
        let folder = ignore.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder).map_err(|error| Error::cannot("create", folder, error))?;
        if self.state.is_none() && !ignore.exists() {
            local::write_private(&ignore, b"*\n").map_err(|error| Error::cannot("write", &ignore, error))?;
        }
        Ok(())
    }

    fn real_state(&self, config: &Config) -> PathBuf {
        self.state.clone().unwrap_or_else(|| self.local(&format!("{}.db", config.cluster.name)))
    }

    fn simulator_files(&self) -> [PathBuf; 2] {
        ["simulator.json", "simulator.sqlite"].map(|name| self.local(name))
    }

    /// `changing` names a command that must be the only one to change this cluster from here.
    pub fn open(&self, changing: Option<&str>, needs: Needs) -> Result<Session, Error> {
        let key_path = self.local("fingerprint.key");
        let key_file = KeyFile::read(&key_path).map_err(|error| Error::cannot("use", &key_path, error))?;
        let secrets = if self.simulate { Secrets::offline() } else { Secrets::live(self.folder.clone()) };
        let (secrets, providers) = (Arc::new(secrets), Registry::new(!self.simulate));
        let sources = match needs {
            Needs::Logins => Sources::offline(),
            Needs::Nodes => Sources { of_nodes: Arc::clone(&secrets), ..Sources::offline() },
            Needs::Everything => Sources { of_nodes: Arc::clone(&secrets), of_charts: Arc::clone(&secrets) },
        };
        let distributions = distro::distributions(sources, key_file.key());
        let config = Arc::new(self.resolve(&self.folder, &distributions, &providers, "")?.0);
        // Only now, so that a mistyped -f leaves no folder behind.
        self.prepare_folder()?;
        if !key_file.store().map_err(|error| Error::cannot("use", &key_path, error))? {
            return self.open(changing, needs);
        }

        let ([model_file, _], state) = (self.simulator_files(), self.state_file(&config));
        let lock = changing.map(|command| Lock::take(&state.with_added_extension("lock"), command)).transpose()?;
        let store = Database::open(&state, &config.cluster.name)?;
        let environment = self.environment(secrets, providers);
        let machines = match self.simulate {
            true => Machines::Simulated(Box::new(Simulator::new(self.model(&model_file, &config)?)), model_file),
            false => Machines::Live(distro::backend(Arc::clone(&config), environment)?),
        };
        Ok(Session { config, store, machines, _lock: lock })
    }

    /// For a distribution whose servers keep none.
    pub fn snapshot_folder(&self) -> PathBuf {
        self.local("snapshots")
    }

    fn environment(&self, secrets: Arc<Secrets>, providers: Registry) -> LocalEnvironment {
        let (cache, snapshots) = (self.local("cache"), self.snapshot_folder());
        LocalEnvironment {
            secrets,
            providers,
            folder: self.folder.clone(),
            cache,
            snapshots,
            prompter: Arc::new(Terminal),
        }
    }

    /// The real machines of a cluster file that is not written yet.
    pub fn cluster_for(&self, text: &str) -> Result<LiveBackend, Error> {
        if self.simulate {
            return Err(Error::invalid("the simulator has no cluster of another tool's; leave out --simulate"));
        }
        let (config, _) = self.resolve_offline(&Text(text), "", "")?;
        Ok(distro::backend(Arc::new(config), self.environment(Arc::new(Secrets::offline()), Registry::new(false)))?)
    }

    /// The state alone, if there is any. It needs no secret.
    pub fn store(&self) -> Result<Option<Database>, Error> {
        let (config, _) = self.resolve_offline(&self.folder, "", "")?;
        let state = self.state_file(&config);
        Ok(state.exists().then(|| Database::open(&state, &config.cluster.name)).transpose()?)
    }

    fn state_file(&self, config: &Config) -> PathBuf {
        let [_, simulated] = self.simulator_files();
        if self.simulate { simulated } else { self.real_state(config) }
    }

    fn model(&self, file: &Path, config: &Config) -> Result<Model, Error> {
        let real_state = self.real_state(config);
        match fs::read(file) {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .map_err(|error| Error::cannot("read", file, format!("{error}; run `clusterplan sim reset`"))),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::cannot("read", file, error)),
            Err(_) if !real_state.exists() => Ok(Model::default()),
            Err(_) => {
                let observed = Database::open(&real_state, &config.cluster.name)?.last_observation()?;
                Ok(observed.map(|observed| Model::from_observation(&observed, config)).unwrap_or_default())
            }
        }
    }

    pub fn reset_simulator(&self) -> Result<(), Error> {
        let [model, state] = self.simulator_files();
        if !state.exists() && !model.exists() {
            return Ok(());
        }
        let _lock = Lock::take(&state.with_added_extension("lock"), "sim reset")?;
        for path in [model, state.with_extension("sqlite-wal"), state.with_extension("sqlite-shm"), state]
            .iter()
            .filter(|path| path.exists())
        {
            fs::remove_file(path).map_err(|error| Error::cannot("remove", path, error))?;
        }
        Ok(())
    }
}
