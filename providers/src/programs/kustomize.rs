//! Builds a kustomization that a stranger may have written.
//!
//! Kustomize gets a copy of only the files that were checked here, with each kustomization as it was read here.
//! What is remote is fetched beforehand, and checked in turn, so kustomize itself needs no network.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use clusterplan_engine::config::load::{MAX_FILE_BYTES, Source, decode};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::masking::Lines;
use clusterplan_engine::types::stacks::kustomization::{FILE_NAMES, Use, each_reference, is_remote, tidy};
use clusterplan_engine::types::stacks::manifest;
use serde_json::{Value, json};
use url::Url;

use super::workspace::{Network, Workspace, write};
use crate::local::Repository;
use crate::transport::download::download;
use crate::util::process::{self, Output};

const TIME_LIMIT: Duration = Duration::from_secs(120);
const MAX_KUSTOMIZATIONS: usize = 10_000;
const MAX_REMOTES: usize = 20;
/// Whatever else a later kustomize may load is not known here, and so is refused.
const FIELDS: &str = "apiVersion kind metadata namespace namePrefix nameSuffix labels commonLabels commonAnnotations images \
    imageTags replicas vars sortOptions buildMetadata generatorOptions resources bases components transformers generators \
    validators crds configurations patches patchesStrategicMerge patchesJson6902 replacements openapi configMapGenerator \
    secretGenerator";

/// Files, and where their paths start.
#[derive(Clone, Copy)]
pub struct FileTree<'a> {
    pub source: &'a dyn Source,
    /// From the top of what may be read.
    pub prefix: &'a Path,
}

/// What is pinned to a commit, and where its copy goes.
struct Remote {
    url: Url,
    /// Absent for a single file.
    commit_and_folder: Option<(String, PathBuf)>,
    destination: PathBuf,
}

struct CheckedCopy<'a> {
    workspace: &'a Workspace,
    written: BTreeSet<PathBuf>,
    remotes: Vec<Remote>,
    network: Network,
    /// The field of a kustomization that ended the copy.
    unknown_field: Option<String>,
}

fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Kustomize ends a repository's part of a URL at `//`, at `.git`, or after two names.
fn pinned(name: &str) -> Option<(Url, Option<(String, PathBuf)>)> {
    let name = name.strip_prefix("git::").unwrap_or(name);
    let mut url =
        Url::parse(&if name.starts_with("github.com/") { format!("https://{name}") } else { name.into() }).ok()?;
    (url.scheme() == "https" && url.username().is_empty() && url.password().is_none()).then_some(())?;
    let Some((_, commit)) = url.query_pairs().find(|(key, _)| key == "ref" || key == "version") else {
        return url.path_segments()?.any(is_commit).then_some((url, None));
    };
    let (commit, path) = (Some(commit.into_owned()).filter(|commit| is_commit(commit))?, url.path().to_owned());
    let end = path.find("//").or(path.find(".git/").map(|start| start + 4));
    let end = end.or(path.match_indices('/').nth(2).map(|(end, _)| end).filter(|_| !path.ends_with(".git")));
    let (repository, folder) = path.split_at(end.unwrap_or(path.len()));
    url.set_path(repository);
    url.set_query(None);
    Some((url, Some((commit, folder.trim_start_matches('/').into()))))
}

fn refused(cause: String) -> Failure {
    ErrorCode::Refused.because(cause)
}

impl CheckedCopy<'_> {
    fn place(tree: FileTree<'_>, path: &Path, root: &Path) -> Result<PathBuf, Failure> {
        let inside = tidy(&tree.prefix.join(path));
        match inside.components().all(|part| matches!(part, Component::Normal(_))) {
            true => Ok(root.join(inside)),
            false => Err(refused(format!("{} is outside the repository", path.display()))),
        }
    }

    fn read(tree: FileTree<'_>, path: &Path) -> Result<Vec<u8>, Failure> {
        tree.source.read(path).map_err(|cause| refused(format!("{} cannot be read: {cause}", path.display())))
    }

    async fn all(&mut self, tree: FileTree<'_>, folder: &Path, root: &Path) -> Result<(), Failure> {
        self.folder(tree, folder, root)?;
        let mut fetched = 0;
        while fetched < self.remotes.len() {
            self.fetch(fetched).await?;
            fetched += 1;
        }
        Ok(())
    }

    fn folder(&mut self, tree: FileTree<'_>, folder: &Path, root: &Path) -> Result<(), Failure> {
        let entries = tree.source.list(folder)?.unwrap_or_default();
        let name = FILE_NAMES.iter().find(|name| entries.iter().any(|entry| entry.name == **name));
        let name = name.ok_or_else(|| refused(format!("{} has no kustomization that git tracks", folder.display())))?;
        self.file(tree, &folder.join(name), folder, Use::Plugin, root)
    }

    /// `folder` is that of the kustomization which names the file, or which it is.
    fn file(&mut self, tree: FileTree<'_>, path: &Path, folder: &Path, usage: Use, root: &Path) -> Result<(), Failure> {
        let place = CheckedCopy::place(tree, path, root)?;
        let is_kustomization = FILE_NAMES.iter().any(|name| path.ends_with(name));
        // Otherwise it would be copied unchecked, and then found by its folder.
        let (usage, folder) =
            if is_kustomization { (Use::Plugin, path.parent().unwrap_or(folder)) } else { (usage, folder) };
        if usage != Use::Plugin {
            return if place.exists() { Ok(()) } else { write(&place, &CheckedCopy::read(tree, path)?) };
        }
        if !self.written.insert(place.clone()) {
            return Ok(());
        }
        if self.written.len() > MAX_KUSTOMIZATIONS {
            return Err(refused(format!("it leads to more than {MAX_KUSTOMIZATIONS} kustomizations")));
        }
        let text = decode(CheckedCopy::read(tree, path)?).map_err(|(cause, _)| cause)?;
        let mut documents = manifest::documents(&text)
            .map_err(|cause| ErrorCode::InvalidInput.because(format!("{}: {cause}", path.display())))?;
        let mut keys = documents.iter().filter_map(Value::as_object).flat_map(|document| document.keys());
        if let Some(key) =
            keys.find(|key| is_kustomization && !FIELDS.split_whitespace().any(|field| field.eq_ignore_ascii_case(key)))
        {
            self.unknown_field = Some(key.clone());
            return Err(refused(format!("{} has `{key}`, which is not rendered in a review", path.display())));
        }
        let mut outcome = Ok(());
        for document in &mut documents {
            each_reference(document, &mut |name, usage| {
                if outcome.is_ok() {
                    outcome = self.reference(tree, name, folder, usage, root);
                }
            });
        }
        outcome?;
        write(&place, documents.iter().map(|document| format!("---\n{document}\n")).collect::<String>().as_bytes())
    }

    fn reference(
        &mut self,
        tree: FileTree<'_>,
        name: &mut String,
        folder: &Path,
        usage: Use,
        root: &Path,
    ) -> Result<(), Failure> {
        if is_remote(name) {
            let (url, commit_and_folder) = pinned(name)
                .filter(|_| usage == Use::Base && self.network == Network::Open && self.remotes.len() < MAX_REMOTES)
                .ok_or_else(|| {
                    refused(format!("{name} is neither in the repository, nor HTTPS that is pinned to a commit"))
                })?;
            let local = PathBuf::from(format!(".remote-{}", self.remotes.len()));
            let destination = CheckedCopy::place(tree, &folder.join(&local), root)?;
            *name = commit_and_folder
                .as_ref()
                .map_or(local.clone(), |(_, inner)| tidy(&local.join(inner)))
                .display()
                .to_string();
            self.remotes.push(Remote { url, commit_and_folder, destination });
            return Ok(());
        }
        let path = tidy(&folder.join(&*name));
        CheckedCopy::place(tree, &path, root)?;
        let listing =
            tree.source.list(&path).map_err(|cause| refused(format!("{} cannot be read: {cause}", path.display())))?;
        match (listing, usage) {
            (Some(_), Use::Base) => self.folder(tree, &path, root),
            // Its patches could point a plugin at any URL.
            (Some(_), _) => {
                Err(refused(format!("{} is a folder of plugins, which is not rendered in a review", path.display())))
            }
            (None, _) => self.file(tree, &path, folder, usage, root),
        }
    }

    async fn fetch(&mut self, number: usize) -> Result<(), Failure> {
        let Remote { url, commit_and_folder, destination } = &self.remotes[number];
        let (url, destination) = (url.clone(), destination.clone());
        let Some((commit, folder)) = commit_and_folder.clone() else {
            return download(url.clone(), &destination, MAX_FILE_BYTES as u64)
                .await
                .map_err(|failure| failure.context(format!("cannot download {url}")));
        };
        let clone = self.workspace.new_folder()?;
        for arguments in [
            &["init", "--quiet"][..],
            &["fetch", "--quiet", "--depth=1", "--no-recurse-submodules", url.as_str(), &commit],
        ] {
            let (mut git, _) = self.workspace.command("git", Network::Open)?;
            git.current_dir(&clone).args(arguments).envs([
                ("GIT_ALLOW_PROTOCOL", "https"),
                ("GIT_TERMINAL_PROMPT", "0"),
                ("GIT_CONFIG_NOSYSTEM", "1"),
            ]);
            git.envs(std::env::var_os("SSL_CERT_FILE").map(|file| ("GIT_SSL_CAINFO", file)));
            let output = process::run_command(git, "", TIME_LIMIT).await.map_err(|failure| failure.about("git"))?;
            if output.status != 0 {
                return Err(format!("cannot fetch {url}: {}", output.stderr.lines().next().unwrap_or_default()).into());
            }
        }
        let repository = Repository::around(&clone)?;
        self.folder(FileTree { source: &repository.at(&commit)?, prefix: Path::new("") }, &tidy(&folder), &destination)
    }
}

/// The program that builds a kustomization here, and its subcommand for that.
pub fn program(find: fn(&str) -> Option<PathBuf>) -> Result<(PathBuf, &'static str), Failure> {
    let found = [("kustomize", "build"), ("kubectl", "kustomize")]
        .into_iter()
        .find_map(|(name, verb)| Some((find(name)?, verb)));
    let needed = "that needs `kustomize` 5 or later, or `kubectl` 1.27 or later, on PATH";
    found.ok_or_else(|| ErrorCode::MissingProgram.because(needed))
}

async fn run(workspace: &Workspace, folder: &Path) -> Result<Output, Failure> {
    let (program, verb) = program(process::find)?;
    let (mut command, _) = workspace.command(program, Network::Closed)?;
    command.args([verb, "."]).current_dir(folder);
    process::run_command(command, "", TIME_LIMIT).await.map_err(|failure| failure.about("kustomize"))
}

/// Asks kustomize with the field left empty, which makes it load nothing.
async fn lacks_field(workspace: &Workspace, field: &str) -> Result<bool, Failure> {
    let folder = workspace.new_folder()?;
    write(&folder.join(FILE_NAMES[0]), json!({ field: null }).to_string().as_bytes())?;
    Ok(run(workspace, &folder).await?.stderr.contains("unknown field"))
}

/// Fails with `InvalidInput` if it does not build, and with another code if that was not tried.
pub async fn build(
    workspace: &Workspace,
    tree: FileTree<'_>,
    folder: &Path,
    network: Network,
) -> Result<String, Failure> {
    let (root, folder) = (workspace.new_folder()?, tidy(folder));
    let mut copy =
        CheckedCopy { workspace, written: BTreeSet::new(), remotes: Vec::new(), network, unknown_field: None };
    if let Err(failure) = copy.all(tree, &folder, &root).await {
        return Err(match copy.unknown_field {
            Some(field) if lacks_field(workspace, &field).await? => ErrorCode::InvalidInput
                .because(format!("{} does not build: kustomize has no field `{field}`", folder.display())),
            _ => failure,
        });
    }
    let output = run(workspace, &CheckedCopy::place(tree, &folder, &root)?).await?;
    let complaint =
        output.stderr.lines().find_map(|line| line.strip_prefix("Error: ").or(line.strip_prefix("error: ")));
    match complaint {
        _ if output.status == 0 => Ok(output.stdout),
        // A plugin that is not built in may well run where the cluster is planned.
        _ if output.stderr.contains("external plugin") => {
            Err(refused("it needs a plugin, and none runs in a review".into()))
        }
        // These quote the data of a generator, and kubectl's own form quotes anything.
        _ if ["literal source", "env source", "command failed"].iter().any(|sign| output.stderr.contains(sign)) => {
            Err(ErrorCode::InvalidInput.because(format!("{} does not build", folder.display())))
        }
        None => Err(format!("kustomize ended with status {}", output.status).into()),
        Some(complaint) => {
            // What follows a bracket may be a quoted manifest.
            let complaint =
                complaint.split(['{', '[']).next().unwrap_or_default().replace(&format!("{}/", root.display()), "");
            let cause: String = Lines::default().mask(&complaint).chars().take(400).collect();
            Err(ErrorCode::InvalidInput.because(format!("{} does not build: {cause}", folder.display())))
        }
    }
}
