//! Runs `helm`, apart from the user's own repositories, plugins and kubeconfig. Values reach it on standard input.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::masking::{KeyContext, Lines, remember_credentials};
use clusterplan_engine::types::stacks::{Chart, ChartRelease, ChartSource, RemoteChart, Rendered, Stacks, manifest};
use clusterplan_engine::types::version::Version;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{OnceCell, Semaphore};

use super::rendered::{Parsed, parse_rendered};
use super::workspace::{Network, Trust, Workspace, write};
use crate::local::Secrets;
use crate::util::OncePerKey;
use crate::util::process::{self, Output, find};

const NEEDED: &str = "that needs `helm` 3.16 or later on PATH";
/// Each line is an API, and its kinds that were stable by Kubernetes 1.26. Helm knows the APIs, but not the kinds.
const BUILT_IN_KINDS: &str = include_str!("built-in-kinds.txt");
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Each process takes about 100 MB.
static TURNS: Semaphore = Semaphore::const_new(8);

pub struct Helm {
    trust: Trust,
    secrets: Arc<Secrets>,
    workspace: OnceLock<Result<Workspace, Failure>>,
    usable: OnceCell<Result<(), Failure>>,
    fetched: OncePerKey<ChartSource, Result<PathBuf, Failure>>,
}

/// What a chart may ask of the cluster.
pub struct Capabilities {
    pub version: Version,
    /// Beyond those that Helm knows: `GROUP/VERSION` and `GROUP/VERSION/KIND`.
    pub apis: BTreeSet<String>,
}

impl Capabilities {
    /// With the kinds that every cluster has, and those that the stacks define.
    pub fn declared(version: Version, stacks: &Stacks) -> Self {
        let groups = BUILT_IN_KINDS.lines().filter_map(|line| line.split_once(": "));
        let kinds = groups.flat_map(|(group, kinds)| kinds.split(' ').map(move |kind| format!("{group}/{kind}")));
        let mut apis: BTreeSet<_> = kinds.collect();
        for object in stacks.values().flat_map(|stack| &stack.objects) {
            let Some((group, kind)) = object.defines() else { continue };
            let versions = object.body["spec"]["versions"].as_array().into_iter().flatten();
            for version in versions.filter_map(|version| version["name"].as_str()) {
                apis.extend([format!("{group}/{version}"), format!("{group}/{version}/{kind}")]);
            }
        }
        Capabilities { version, apis }
    }
}

/// One release of a chart, ready to be rendered or installed.
pub struct Prepared {
    name: String,
    namespace: String,
    path: PathBuf,
    pub values: Value,
}

/// A registry's login, as Docker's configuration has it.
pub fn registry_login(reference: &str, username: &str, password: &str) -> Value {
    let host = reference.trim_start_matches("oci://").split('/').next().unwrap_or_default();
    json!({ "auths": { host: { "auth": BASE64_STANDARD.encode(format!("{username}:{password}")) } } })
}

impl Helm {
    pub fn new(trust: Trust, secrets: Arc<Secrets>) -> Self {
        Helm { trust, secrets, workspace: OnceLock::new(), usable: OnceCell::new(), fetched: OncePerKey::default() }
    }

    fn workspace(&self) -> Result<&Workspace, Failure> {
        self.workspace.get_or_init(|| Workspace::new(self.trust)).as_ref().map_err(Failure::clone)
    }

    fn command(&self, network: Network) -> Result<Command, Failure> {
        let program = find("helm").ok_or_else(|| ErrorCode::MissingProgram.because(NEEDED))?;
        let (mut command, home) = self.workspace()?.command(program, network)?;
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HELM_")) {
            command.env_remove(name);
        }
        let folders = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"];
        command.envs(folders.map(|name| (name, &home))).env("KUBECONFIG", home.join("none"));
        Ok(command)
    }

    /// An older Helm lacks flags that we pass, and would say so only halfway through an apply.
    pub async fn require(&self) -> Result<(), Failure> {
        let ask = async || {
            let mut command = self.command(Network::Closed)?;
            command.args(["version", "--short"]);
            let printed = Helm::output(command, "", TIME_LIMIT).await?.stdout;
            // A build from source may tell no release, and is taken on trust.
            match Version::first_in(&printed).filter(|found| found.is_before(3, 16, 0)) {
                Some(found) => Err(ErrorCode::MissingProgram.because(format!("{NEEDED}, and this one is {found}"))),
                None => Ok(()),
            }
        };
        self.usable.get_or_init(ask).await.clone()
    }

    async fn run(command: Command, input: &str, limit: Duration) -> Result<String, Failure> {
        Helm::checked(Helm::output(command, input, limit).await?)
    }

    async fn output(command: Command, input: &str, limit: Duration) -> Result<Output, Failure> {
        process::run_command(command, input, limit).await.map_err(|failure| failure.about("helm"))
    }

    /// The cause is Helm's own first complaint, masked. All that it printed is the log.
    fn checked(output: Output) -> Result<String, Failure> {
        if output.status == 0 {
            return Ok(output.stdout);
        }
        let complaint = output.stderr.lines().find_map(|line| line.strip_prefix("Error: ")).unwrap_or("it failed");
        let cause: String = Lines::default().mask(complaint).chars().take(400).collect();
        Err(Failure { remote_log: output.log(), ..Failure::new(format!("helm: {cause}")) })
    }

    pub async fn prepare(&self, chart: &Chart) -> Result<Prepared, Failure> {
        let ChartRelease { source, namespace } = chart.release.as_ref().ok_or("the distribution packages it")?;
        remember_credentials(&chart.values, KeyContext::Ordinary);
        if let ChartSource::Local(files) = source {
            let own = files.iter().filter(|(name, _)| Path::new(name).ends_with("values.yaml"));
            let documents = own.flat_map(|(_, bytes)| manifest::documents(&String::from_utf8_lossy(bytes))).flatten();
            documents.for_each(|values| remember_credentials(&values, KeyContext::Ordinary));
        }
        self.require().await?;
        let path = self.fetched.get_or_init(source.clone(), self.fetch(source)).await?;
        Ok(Prepared {
            name: chart.name.to_string(),
            namespace: namespace.clone(),
            path,
            values: self.secrets.all_values_of(chart)?,
        })
    }

    async fn fetch(&self, source: &ChartSource) -> Result<PathBuf, Failure> {
        let folder = self.workspace()?.new_folder()?;
        match source {
            ChartSource::Local(files) => {
                files.iter().try_for_each(|(name, bytes)| write(&folder.join(name), bytes)).map(|()| folder)
            }
            ChartSource::Remote(remote) if remote.login.is_some() && self.secrets.is_offline() => {
                Err("its repository needs a login".into())
            }
            ChartSource::Remote(remote) => self.pull(remote, &folder).await,
        }
    }

    /// Helm takes a login from a file or from its arguments, so it gets a file that has no name.
    async fn pull(&self, remote: &RemoteChart, folder: &Path) -> Result<PathBuf, Failure> {
        let _turn = TURNS.acquire().await;
        let (username, password) = match &remote.login {
            Some((username, secret)) => (username.as_str(), self.secrets.reveal(secret)?),
            None => ("", String::new()),
        };
        let authority = remote
            .authority
            .as_ref()
            .map(|text| write(&folder.join("ca"), text.as_bytes()).map(|()| folder.join("ca")));
        let authority = authority.transpose()?;
        let (variable, settings, reference) = match &remote.repo {
            Some(url) => {
                let entry = json!({ "name": "repo", "url": url, "username": username, "password": password, "caFile": authority });
                ("HELM_REPOSITORY_CONFIG", json!({ "repositories": [entry] }), format!("repo/{}", remote.chart))
            }
            None if remote.login.is_none() => ("HELM_REGISTRY_CONFIG", json!({}), remote.chart.clone()),
            None => ("HELM_REGISTRY_CONFIG", registry_login(&remote.chart, username, &password), remote.chart.clone()),
        };
        let command = || {
            let mut command = self.command(Network::Open)?;
            process::hand_files(&mut command, &[settings.to_string()])?;
            command.env(variable, process::path_of_file(0)).env("HELM_REPOSITORY_CACHE", folder.join("cache"));
            Ok::<_, Failure>(command)
        };
        if remote.repo.is_some() {
            let mut update = command()?;
            update.args(["repo", "update"]);
            // It says only on standard output why it could not, and Helm 3 still exits with 0.
            let output = Helm::output(update, "", TIME_LIMIT).await?;
            if let Some((_, cause)) = output.stdout.split_once("Unable to get an update") {
                return Err(format!(
                    "its repository cannot be read: {}",
                    cause.lines().nth(1).unwrap_or_default().trim()
                )
                .into());
            }
            Helm::checked(output)?;
        }
        let (mut pull, destination) = (command()?, self.workspace()?.new_folder()?);
        pull.args(["pull", &format!("--version={}", remote.version), "--destination"]).arg(&destination);
        pull.args(
            authority
                .iter()
                .filter(|_| remote.repo.is_none())
                .flat_map(|file| ["--ca-file".as_ref(), file.as_os_str()]),
        );
        pull.args(["--", &reference]);
        Helm::run(pull, "", TIME_LIMIT).await?;
        let archive = std::fs::read_dir(&destination).ok().and_then(|mut entries| entries.next()?.ok());
        Ok(archive.ok_or("helm pulled no chart")?.path())
    }

    async fn template(
        &self,
        release: &Prepared,
        capabilities: &Capabilities,
        is_upgrade: bool,
    ) -> Result<String, Failure> {
        let mut command = self.command(Network::Closed)?;
        command.args(["template", &release.name]).arg(&release.path).args([
            "--namespace",
            &release.namespace,
            "--values=-",
        ]);
        command.args(["--include-crds", &format!("--kube-version={}", capabilities.version)]);
        command.args(capabilities.apis.iter().map(|api| format!("--api-versions={api}")));
        command.args(is_upgrade.then_some("--is-upgrade"));
        // A schema may name any file or URL, and offline the secrets in the values are stand-ins.
        command.args((self.trust == Trust::Stranger).then_some("--skip-schema-validation"));
        Helm::run(command, &release.values.to_string(), TIME_LIMIT).await
    }

    /// Renders each release twice, and by turns, so that a field which holds the time differs within both pairs.
    pub async fn render(
        &self,
        releases: &[&Prepared],
        capabilities: &Capabilities,
        is_upgrade: bool,
    ) -> Result<Vec<[Vec<Rendered>; 2]>, Failure> {
        let _turn = TURNS.acquire().await;
        let (mut pairs, mut parsed) = (vec![<[Vec<Rendered>; 2]>::default(); releases.len()], Parsed::new());
        for run in 0..2 {
            for (pair, release) in pairs.iter_mut().zip(releases) {
                let text = self.template(release, capabilities, is_upgrade).await?;
                pair[run] = parse_rendered(&text, &release.namespace, &mut parsed)?;
            }
        }
        Ok(pairs)
    }

    /// `api` is the URL of a gateway, and is a secret. `limit` holds for each of Helm's hooks.
    pub async fn upgrade(&self, release: &Prepared, label: &str, api: &str, limit: Duration) -> Result<(), Failure> {
        let mut command = self.on_cluster(api, &release.namespace, limit)?;
        command.args(["upgrade", "--install", &release.name]).arg(&release.path);
        command.args(["--create-namespace", "--reset-values", "--values=-", &format!("--labels={label}")]);
        Helm::run(command, &release.values.to_string(), 3 * limit + TIME_LIMIT).await.map(drop)
    }

    pub async fn uninstall(&self, name: &str, namespace: &str, api: &str, limit: Duration) -> Result<(), Failure> {
        let mut command = self.on_cluster(api, namespace, limit)?;
        command.args(["uninstall", name]);
        Helm::run(command, "", 3 * limit + TIME_LIMIT).await.map(drop)
    }

    fn on_cluster(&self, api: &str, namespace: &str, limit: Duration) -> Result<Command, Failure> {
        let mut command = self.command(Network::Open)?;
        command.env("HELM_KUBEAPISERVER", api).args([
            "--namespace",
            namespace,
            &format!("--timeout={}s", limit.as_secs()),
        ]);
        Ok(command)
    }
}
