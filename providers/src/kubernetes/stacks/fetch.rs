//! Turns URLs, kustomizations, encrypted files and references to secrets into objects.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::config::load::{MAX_FILE_BYTES, decode};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::secret::SecretRef;
use clusterplan_engine::types::sops::is_encrypted;
use clusterplan_engine::types::stacks::{MAX_OBJECTS, Object, Pending, Stack, manifest};
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::Deployer;
use crate::local::sops::{self, Origin};
use crate::programs::kustomize;
use crate::transport::download;
use crate::util::process;

const BUILD_TIME: Duration = Duration::from_secs(120);

/// Each kustomize or sops takes about 50 MB.
static TURNS: Semaphore = Semaphore::const_new(8);

impl Deployer {
    /// A stack that cannot be completed keeps what is pending, and says why.
    pub(super) async fn complete(&self, stack: &mut Stack) {
        let mut objects = Vec::new();
        for pending in &stack.pending {
            match self.objects_of(pending).await {
                Ok(found) if stack.objects.len() + objects.len() + found.len() <= MAX_OBJECTS => objects.extend(found),
                Ok(_) => {
                    stack.fault = Some(format!("it has more than {MAX_OBJECTS} objects"));
                    return;
                }
                Err(failure) => {
                    // A fault that the files already show says more.
                    stack.fault.get_or_insert(failure.cause);
                    return;
                }
            }
        }
        stack.objects.extend(objects);
        stack.pending.clear();
    }

    async fn objects_of(&self, pending: &Pending) -> Result<Vec<Object>, Failure> {
        let _turn = TURNS.acquire().await;
        let (objects, origin) = match pending {
            Pending::Download { url, sha256, headers } => {
                let fetch =
                    async { download::pinned(url, sha256, self.headers(headers)?, &self.cache, MAX_FILE_BYTES).await };
                (parse(fetch.await).await, "the file at `url`".into())
            }
            Pending::Kustomization { folder, .. } => {
                (parse(build(&self.folder.locate(folder)).await).await, folder.display().to_string())
            }
            Pending::Encrypted { path, text } => {
                (decrypt(Arc::clone(text), Origin::File).await, path.display().to_string())
            }
            Pending::Secret { body, data } => {
                let secret = Pending::secret(body, data, |source| self.secrets.reveal(source));
                (
                    secret.map(|secret| vec![secret]),
                    format!("the Secret {}", body["metadata"]["name"].as_str().unwrap_or_default()),
                )
            }
        };
        objects.map(|objects| Object::all_from(objects, &origin)).map_err(|cause| format!("{origin}: {cause}").into())
    }

    fn headers(&self, sources: &BTreeMap<String, SecretRef>) -> Result<HeaderMap, Failure> {
        let header = |(name, source): (&String, &SecretRef)| {
            let value =
                self.secrets.reveal(source).map_err(|cause| format!("the header {name} is not to be had: {cause}"))?;
            let value =
                HeaderValue::try_from(value).map_err(|_| format!("the header {name} is not one line of text"))?;
            Ok((HeaderName::try_from(name).map_err(Failure::new)?, value))
        };
        sources.iter().map(header).collect()
    }
}

async fn decrypt(text: Arc<str>, origin: Origin) -> Result<Vec<Object>, Failure> {
    tokio::task::spawn_blocking(move || sops::objects(&text, origin)).await.map_err(Failure::new)?
}

async fn parse(bytes: Result<Vec<u8>, Failure>) -> Result<Vec<Object>, Failure> {
    let documents = manifest::documents(&decode(bytes?).map_err(|(cause, _)| cause)?)?;
    let (encrypted, plain): (Vec<_>, Vec<_>) = documents.into_iter().partition(is_encrypted);
    let mut objects = manifest::objects_in(plain)?;
    for document in encrypted {
        objects.extend(decrypt(document.to_string().into(), Origin::Built).await?);
    }
    Ok(objects)
}

async fn build(folder: &Path) -> Result<Vec<u8>, Failure> {
    let (path, verb) = kustomize::program(process::find_anywhere)?;
    let (program, mut command) = (path.file_name().unwrap_or_default().display(), Command::new(&path));
    command.args([verb, "."]).current_dir(folder);
    match tokio::time::timeout(BUILD_TIME, process::output(&mut command, "")).await {
        Ok(Err(error)) if error.kind() == ErrorKind::FileTooLarge => Err(format!("{program} {error}").into()),
        Ok(Ok(output)) if output.status.success() => Ok(output.stdout),
        // What it prints can quote a Secret, and this ends up in a plan.
        Ok(Ok(_)) => Err(format!("it does not build; run `{program} {verb} .` there to see why").into()),
        Ok(Err(error)) => Err(process::cannot_run(&program.to_string(), &error)),
        Err(_) => Err(format!("{program} did not end within {} s", BUILD_TIME.as_secs()).into()),
    }
}
