//! A cluster file, and how it is read.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clusterplan_engine::config::load::Source;
use clusterplan_engine::config::resolve::resolve;
use clusterplan_engine::config::{Config, Distribution, Distributions};
use clusterplan_engine::types::names::DistributionKind;
use clusterplan_engine::types::problem::Problems;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::words;
use clusterplan_providers::distro::{self, Sources};
use clusterplan_providers::local::Folder;
use clusterplan_providers::machine::Registry;

use crate::error::Error;
use crate::options::{DEFAULT_FILE, Options};
use crate::{render, terminal};

#[derive(Clone)]
pub struct Project {
    pub folder: Folder,
    pub file_name: PathBuf,
    pub simulate: bool,
    pub state: Option<PathBuf>,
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
    pub fn resolve(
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
}
