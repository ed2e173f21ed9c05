//! Fetches a release's files once, and checks each against its SHA-256.

use std::path::{Path, PathBuf};

use clusterplan_engine::config::{self, Origin};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::DistributionKind;
use clusterplan_engine::types::version::Version;
use url::Url;

use crate::local::Folder;
use crate::local::digest::digest_of;
use crate::transport::download::download;
use crate::util::OncePerKey;

const MAX_ASSET_BYTES: u64 = 4 << 30;

#[derive(Clone)]
pub struct Asset {
    /// Its name on the host.
    pub name: String,
    pub path: PathBuf,
    pub sha256: String,
}

pub struct Artifacts {
    settings: config::Artifacts,
    folder: Folder,
    cache: PathBuf,
    fetched: OncePerKey<(Version, String), Result<Vec<Asset>, Failure>>,
}

/// One release's files, wherever they come from.
pub struct Release<'a> {
    version: Version,
    kind: DistributionKind,
    upstream: &'static str,
    pub settings: &'a config::Artifacts,
    folder: &'a Folder,
    cache: PathBuf,
}

impl Artifacts {
    pub fn new(settings: config::Artifacts, folder: Folder, cache: &Path) -> Self {
        Artifacts { settings, folder, cache: cache.to_owned(), fetched: Default::default() }
    }

    pub fn release(&self, version: Version, kind: DistributionKind, upstream: &'static str) -> Release<'_> {
        let cache = self.cache.join(version.to_string());
        Release { version, kind, upstream, settings: &self.settings, folder: &self.folder, cache }
    }

    /// Runs `fetch` for the first host of each architecture, and gives the others its result.
    pub async fn once(
        &self,
        version: Version,
        architecture: &str,
        fetch: impl Future<Output = Result<Vec<Asset>, Failure>>,
    ) -> Result<Vec<Asset>, Failure> {
        self.fetched.get_or_init((version, architecture.to_owned()), fetch).await
    }
}

impl Release<'_> {
    /// The file's place, if releases come from a folder.
    pub fn local(&self, name: &str) -> Option<PathBuf> {
        let Origin::Folder(folder) = &self.settings.origin else { return None };
        Some(self.folder.locate(folder).join(self.version.to_string()).join(name))
    }

    /// The file on this machine, checked against `sha256` if that is given.
    pub async fn obtain(&self, name: &str, sha256: Option<&str>) -> Result<PathBuf, Failure> {
        let path = match self.local(name) {
            Some(path) if !path.is_file() => {
                return Err(
                    format!("{} is missing; copy it there from the {} release", path.display(), self.kind).into()
                );
            }
            Some(path) => path,
            None => {
                let path = self.cache.join(name);
                if sha256.is_some() && digest_of(&path).await.ok().as_deref() == sha256 {
                    return Ok(path);
                }
                self.download(name, &path).await?;
                path
            }
        };
        match sha256 {
            Some(wanted)
                if digest_of(&path).await.map_err(|error| format!("cannot read {}: {error}", path.display()))?
                    != wanted =>
            {
                Err(format!(
                    "{name} does not match its SHA-256, so it is damaged or not from {}; check [artifacts]",
                    self.version
                )
                .into())
            }
            _ => Ok(path),
        }
    }

    async fn download(&self, name: &str, path: &Path) -> Result<(), Failure> {
        let mut url: Url = match &self.settings.origin {
            Origin::Mirror(url) => url.clone(),
            _ => self.upstream.parse().map_err(|_| "the release URL is malformed")?,
        };
        url.set_path(&format!(
            "{}/{}/{name}",
            url.path().trim_end_matches('/'),
            self.version.to_string().replace('+', "%2B")
        ));
        // The rest of the URL may hold a password.
        let host = url.host_str().unwrap_or_default().to_owned();
        download(url, path, MAX_ASSET_BYTES).await.map_err(|failure| {
            let doing = format!("cannot download {name} of {} from {host}", self.version);
            failure.context(doing).advise("check `version` and [artifacts]")
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_file_that_is_announced_as_too_large_is_not_fetched() {
        let mirror = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = Origin::Mirror(format!("http://{}", mirror.local_addr().unwrap()).parse().unwrap());
        tokio::spawn(async move {
            let (mut client, _) = mirror.accept().await.unwrap();
            assert!(client.read(&mut [0; 4096]).await.unwrap() > 0);
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4294967297\r\n\r\n").await.unwrap();
        });
        let cache = tempfile::tempdir().unwrap();
        let artifacts = Artifacts::new(config::Artifacts { origin, images: None }, Folder(".".into()), cache.path());
        let release = artifacts.release("v1.34.3+k3s1".parse().unwrap(), DistributionKind::K3s, "");
        assert!(
            release
                .obtain("k3s", None)
                .await
                .is_err_and(|failure| failure.to_string().contains("larger than 4096 MiB"))
        );
    }
}
