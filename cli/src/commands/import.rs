use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clusterplan_engine::config::load::Text;
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::ErrorCode;
use clusterplan_engine::types::names::ClusterName;
use clusterplan_engine::types::words::{count, printable};
use clusterplan_providers::local::{Secrets, expand_home, read_text, write_new, write_private};
use clusterplan_providers::machine::Registry;
use clusterplan_providers::{distro, live};
use serde_json::{Value, json};

use crate::error::{Error, Outcome};
use crate::local_files::LocalFiles;
use crate::project::Project;
use crate::{output, render, terminal};

/// Write the cluster file for a running K3s, kubeadm or Talos cluster. Changes nothing on any machine
#[derive(clap::Args)]
pub struct Import {
    /// One of its servers, as [USER@]HOST[:PORT]. The other nodes are logged in to in the same way
    server: Destination,
    /// What to call the cluster
    #[arg(long, default_value = "imported")]
    name: ClusterName,
    /// A private key file
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// An ssh_config file to use instead of ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// For Talos: a talosconfig whose current context has the role os:admin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ssh_key", "ssh_config"])]
    talosconfig: Option<PathBuf>,
}

impl Import {
    pub async fn run(self, project: &Project) -> Outcome {
        let path = project.display(&project.file_name);
        if path.exists() {
            return Err(Error::invalid(format!("{} already exists; name another file with -f", path.display())));
        }
        if project.simulate {
            return Err(Error::invalid("the simulator has no cluster of another tool's; leave out --simulate"));
        }
        let mut found = match &self.talosconfig {
            Some(talosconfig) => self.through_talos_api(talosconfig).await?,
            None => self.through_ssh(project).await?,
        };
        found.tables["cluster"]["name"] = json!(self.name);

        write(project, &path, &found).map_err(|error| Error::cannot("write", &path, error))?;
        found.notes.iter().for_each(|note| terminal::tell(&printable(note)));
        if !found.secrets.is_empty() {
            terminal::tell(&format!(
                "It refers to {} in secrets/, which git ignores.",
                count(found.secrets.len(), "secret")
            ));
        }
        project.resolve_offline(&project.folder, "", "")?;
        let nodes = count(found.tables["nodes"].as_object().map_or(0, serde_json::Map::len), "node");
        output::print(&format!(
            "Wrote {}, with {nodes}. `clusterplan apply` takes ownership, and restarts nothing.\n",
            path.display()
        ))?;
        Ok(ExitCode::SUCCESS)
    }

    async fn through_ssh(&self, project: &Project) -> Result<live::Import, Error> {
        let [key, config] = [&self.ssh_key, &self.ssh_config].map(|path| path.as_deref().map(portable));
        let ssh = json!({ "user": self.server.user, "port": self.server.port, "key": key, "config": config });
        // Only the way to log in counts. The rest makes it a valid file, with a release that is never too old.
        let mut found = None;
        for (distribution, version) in [("k3s", "v1.0.0+k3s1"), ("kubeadm", "v1.99.0")] {
            let seed = render::cluster_file::render(&json!({
                "cluster": { "name": self.name, "distribution": distribution, "version": version, "imported": "0".repeat(32) },
                "defaults": { "ssh": ssh },
                "nodes": { "start": { "role": "server", "host": self.server.host } },
            }));
            if found.is_none() {
                found = backend_for(project, &seed)?.driver.import().await?;
            }
        }
        let mut found = found.ok_or_else(|| {
            Error::new(ErrorCode::Unsupported, format!(
                "{} has no K3s or kubeadm node that can be imported: that takes the usual units and folders, and a kubelet that has joined; for Talos, pass --talosconfig",
                self.server.key()
            ))
        })?;
        found.tables["defaults"]["ssh"] = ssh;
        Ok(found)
    }

    async fn through_talos_api(&self, path: &Path) -> Result<live::Import, Error> {
        if self.server.user.is_some() || self.server.port.is_some() {
            return Err(Error::invalid(
                "Talos has no login, and its API is at port 50000; name only an address or a host",
            ));
        }
        let talosconfig = read_text(&expand_home(path)).map_err(|error| Error::cannot("read", path, error))?;
        Ok(distro::import_talos(&self.server.host, &talosconfig, &self.name).await?)
    }
}

/// The real machines of a cluster file that is not written yet.
fn backend_for(project: &Project, text: &str) -> Result<live::LiveBackend, Error> {
    let (config, _) = project.resolve_offline(&Text(text), "", "")?;
    let environment = LocalFiles(project).environment(Arc::new(Secrets::offline()), Registry::new(false));
    Ok(distro::backend(Arc::new(config), environment)?)
}

/// The file's paths start from its own folder, and a teammate has another home.
fn portable(path: &Path) -> Value {
    let absolute = std::path::absolute(expand_home(path)).unwrap_or(path.to_owned());
    let at_home = std::env::home_dir().and_then(|home| Some(Path::new("~").join(absolute.strip_prefix(home).ok()?)));
    at_home.unwrap_or(absolute).to_string_lossy().into()
}

fn write(project: &Project, path: &Path, found: &live::Import) -> std::io::Result<()> {
    fs::create_dir_all(&project.folder.0)?;
    let ignore = (!found.secrets.is_empty()).then_some(("secrets/.gitignore", "*\n"));
    let files = found.secrets.iter().chain(&found.files).map(|(name, text)| (name.as_str(), text.as_str()));
    for (name, text) in ignore.into_iter().chain(files) {
        let file = project.folder.locate(Path::new(name));
        let is_free =
            read_text(&file).map_or_else(|error| error.kind() == ErrorKind::NotFound, |present| present == text);
        if !is_free {
            return Err(std::io::Error::other(format!("{name} is in the way; import into another folder with -f")));
        }
        write_private(&file, text.as_bytes())?;
    }
    write_new(path, render::cluster_file::render(&found.tables).as_bytes())
}
