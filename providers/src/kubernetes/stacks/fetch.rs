//! Turns URLs and kustomizations into objects.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use clusterplan_engine::config::load::{LARGEST_FILE, decode};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::{MAX_OBJECTS, Pending, Stack, manifest};
use tokio::process::Command;

use super::Deployer;
use crate::local::read_bounded;
use crate::transport::download::{digest_of, download};
use crate::util::process;

const BUILD_TIME: Duration = Duration::from_secs(120);

impl Deployer {
    /// A stack that cannot be completed keeps what is pending, and says why.
    pub(super) async fn complete(&self, stack: &mut Stack) {
        let mut objects = Vec::new();
        for pending in &stack.pending {
            let (bytes, origin) = match pending {
                Pending::Download { url, sha256 } => (self.download(url, sha256).await, "the file at `url`".into()),
                Pending::Kustomization { folder, .. } => {
                    (build(&self.folder.locate(folder)).await, folder.display().to_string())
                }
            };
            match bytes.and_then(|bytes| manifest::objects(&decode(bytes).map_err(|(cause, _)| cause)?)) {
                Ok(found) if stack.objects.len() + objects.len() + found.len() <= MAX_OBJECTS => objects.extend(found),
                Ok(_) => return stack.fault = Some(format!("it has more than {MAX_OBJECTS} objects")),
                Err(cause) => return stack.fault = Some(format!("{origin}: {cause}")),
            }
        }
        stack.objects.extend(objects);
        stack.pending.clear();
    }

    async fn download(&self, url: &str, sha256: &str) -> Result<Vec<u8>, Failure> {
        let path = self.cache.join("manifests").join(sha256);
        if digest_of(&path).await.ok().as_deref() != Some(sha256) {
            let url = url.parse().map_err(|_| "the URL is malformed")?;
            download(url, &path, LARGEST_FILE as u64).await.map_err(|cause| format!("cannot download it: {cause}"))?;
            let found = digest_of(&path).await.map_err(Failure::new)?;
            if found != sha256 {
                return Err(format!(
                    "its SHA-256 is {found}, not `sha256`; check what has changed before you update that"
                )
                .into());
            }
        }
        read_bounded(&path, LARGEST_FILE).map_err(Failure::new)
    }
}

async fn build(folder: &Path) -> Result<Vec<u8>, Failure> {
    for (program, verb) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        let mut command = Command::new(program);
        command.args([verb, "."]).current_dir(folder);
        return match tokio::time::timeout(BUILD_TIME, process::output(&mut command, "")).await {
            Ok(Err(error)) if error.kind() == ErrorKind::NotFound => continue,
            Ok(Err(error)) if error.kind() == ErrorKind::FileTooLarge => Err(format!("{program} {error}").into()),
            Ok(Ok(output)) if output.status.success() => Ok(output.stdout),
            // What it prints can quote a Secret, and this ends up in a plan.
            Ok(Ok(_)) => Err(format!("it does not build; run `{program} {verb} .` there to see why").into()),
            Ok(Err(error)) => Err(format!("cannot run {program}: {error}").into()),
            Err(_) => Err(format!("{program} did not end within {} s", BUILD_TIME.as_secs()).into()),
        };
    }
    Err("a kustomization needs `kustomize` or `kubectl` on PATH".into())
}
