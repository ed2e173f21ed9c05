//! Fetches a release's files once, and checks each against its SHA-256.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clusterplan_engine::desired::{self, Origin};
use clusterplan_engine::version::Version;
use clusterplan_engine::world::Failure;
use tokio::sync::OnceCell;
use url::Url;

use crate::download::{digest_of, download};
use crate::local::{Folder, read_bounded};

const UPSTREAM: &str = "https://github.com/k3s-io/k3s/releases/download";
const LARGEST_ASSET: u64 = 4 << 30;
const LARGEST_SUMS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Architecture {
    name: &'static str,
    binary: &'static str,
}

impl Architecture {
    /// From what `uname -m` prints.
    pub fn of(machine: &str) -> Option<Self> {
        let (name, binary) = match machine {
            "x86_64" | "amd64" => ("amd64", "k3s"),
            "aarch64" | "arm64" => ("arm64", "k3s-arm64"),
            "s390x" => ("s390x", "k3s-s390x"),
            other if other.starts_with("arm") => ("arm", "k3s-armhf"),
            _ => return None,
        };
        Some(Architecture { name, binary })
    }
}

#[derive(Clone)]
pub struct Asset {
    /// Its name on the host.
    pub name: String,
    pub path: PathBuf,
    pub sha256: String,
}

type Fetched = Arc<OnceCell<Result<Vec<Asset>, Failure>>>;

pub struct Artifacts {
    settings: desired::Artifacts,
    folder: Folder,
    cache: PathBuf,
    fetched: std::sync::Mutex<HashMap<(Version, Architecture), Fetched>>,
}

/// One release's files, wherever they come from.
struct Release<'a> {
    version: Version,
    settings: &'a desired::Artifacts,
    folder: &'a Folder,
    cache: PathBuf,
}

impl Artifacts {
    pub fn new(settings: desired::Artifacts, folder: Folder, cache: &Path) -> Self {
        Artifacts { settings, folder, cache: cache.to_owned(), fetched: Default::default() }
    }

    /// What a host of this architecture needs, with the binary last.
    pub async fn assets(&self, version: Version, architecture: Architecture) -> Result<Vec<Asset>, Failure> {
        let cache = self.cache.join(version.to_string());
        let release = Release { version, settings: &self.settings, folder: &self.folder, cache };
        let cell = Arc::clone(crate::lock(&self.fetched).entry((version, architecture)).or_default());
        cell.get_or_init(|| async { release.gather(architecture).await.map_err(Failure::new) }).await.clone()
    }
}

impl Release<'_> {
    async fn gather(&self, architecture: Architecture) -> Result<Vec<Asset>, String> {
        let sums_name = format!("sha256sum-{}.txt", architecture.name);
        let sums = read_bounded(&self.obtain(&sums_name, None).await?, LARGEST_SUMS)
            .map_err(|error| format!("cannot read {sums_name}: {error}"))?;
        let sums = String::from_utf8_lossy(&sums);
        // Whole names are matched: `k3s` also begins the name of each image archive.
        let sum_of = |name: &str| {
            let mut lines = sums.lines().filter_map(|line| line.trim_start_matches('\u{feff}').split_once(' '));
            lines.find(|(_, file)| file.trim().trim_start_matches('*') == name).map(|(sum, _)| sum.to_lowercase())
        };

        let archives =
            ["tar.zst", "tar.gz", "tar"].map(|ending| format!("k3s-airgap-images-{}.{ending}", architecture.name));
        let archive =
            archives.iter().find(|name| self.local(name).map_or(sum_of(name).is_some(), |path| path.exists()));
        let archive = match self.settings.images {
            Some(true) => Some(archive.ok_or(format!("`images` is set, and the release has no {}", archives[0]))?),
            Some(false) => None,
            None => archive.filter(|name| self.local(name).is_some()),
        };
        let mut assets = Vec::new();
        for (file, name) in
            archive.map(|name| (name.as_str(), name.as_str())).into_iter().chain([(architecture.binary, "k3s")])
        {
            let sha256 = sum_of(file).ok_or(format!("{sums_name} does not list {file}; check [artifacts]"))?;
            let path = self.obtain(file, Some(&sha256)).await?;
            assets.push(Asset { name: name.to_owned(), path, sha256 });
        }
        Ok(assets)
    }

    /// The file's place, if releases come from a folder.
    fn local(&self, name: &str) -> Option<PathBuf> {
        let Origin::Folder(folder) = &self.settings.origin else { return None };
        Some(self.folder.locate(folder).join(self.version.to_string()).join(name))
    }

    async fn obtain(&self, name: &str, sha256: Option<&str>) -> Result<PathBuf, String> {
        let path = match self.local(name) {
            Some(path) if !path.is_file() => {
                return Err(format!("{} is missing; copy it there from the K3s release", path.display()));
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
                ))
            }
            _ => Ok(path),
        }
    }

    async fn download(&self, name: &str, path: &Path) -> Result<(), String> {
        let mut url: Url = match &self.settings.origin {
            Origin::Mirror(url) => url.clone(),
            _ => UPSTREAM.parse().map_err(|_| "the release URL is malformed")?,
        };
        url.set_path(&format!(
            "{}/{}/{name}",
            url.path().trim_end_matches('/'),
            self.version.to_string().replace('+', "%2B")
        ));
        // The rest of the URL may hold a password.
        let host = url.host_str().unwrap_or_default().to_owned();
        download(url, path, LARGEST_ASSET).await.map_err(|cause| {
            format!("cannot download {name} of {} from {host}: {cause}; check `version` and [artifacts]", self.version)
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
        let artifacts = Artifacts::new(desired::Artifacts { origin, images: None }, Folder(".".into()), cache.path());
        let assets = artifacts.assets("v1.34.3+k3s1".parse().unwrap(), Architecture::of("amd64").unwrap()).await;
        assert!(assets.is_err_and(|failure| failure.cause.contains("larger than 4096 MiB")));
    }
}
