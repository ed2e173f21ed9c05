//! Which files of a K3s release a host needs.

use clusterplan_engine::types::failure::Failure;

use crate::live::linux::artifacts::{Asset, Release};
use crate::local::read_bounded;

pub const UPSTREAM: &str = "https://github.com/k3s-io/k3s/releases/download";

const MAX_SUMS_BYTES: usize = 1 << 20;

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

pub async fn assets(release: &Release<'_>, architecture: Architecture) -> Result<Vec<Asset>, Failure> {
    let sums_name = format!("sha256sum-{}.txt", architecture.name);
    let sums = read_bounded(&release.obtain(&sums_name, None).await?, MAX_SUMS_BYTES)
        .map_err(|error| format!("cannot read {sums_name}: {error}"))?;
    let sums = String::from_utf8_lossy(&sums);
    // Whole names are matched: `k3s` also begins the name of each image archive.
    let sum_of = |name: &str| {
        let mut lines = sums.lines().filter_map(|line| line.trim_start_matches('\u{feff}').split_once(' '));
        lines.find(|(_, file)| file.trim().trim_start_matches('*') == name).map(|(sum, _)| sum.to_lowercase())
    };

    let archives =
        ["tar.zst", "tar.gz", "tar"].map(|ending| format!("k3s-airgap-images-{}.{ending}", architecture.name));
    let archive = archives.iter().find(|name| release.local(name).map_or(sum_of(name).is_some(), |path| path.exists()));
    let archive = match release.settings.images {
        Some(true) => Some(archive.ok_or(format!("`images` is set, and the release has no {}", archives[0]))?),
        Some(false) => None,
        None => archive.filter(|name| release.local(name).is_some()),
    };
    let mut assets = Vec::new();
    for (file, name) in
        archive.map(|name| (name.as_str(), name.as_str())).into_iter().chain([(architecture.binary, "k3s")])
    {
        let sha256 = sum_of(file).ok_or(format!("{sums_name} does not list {file}; check [artifacts]"))?;
        let path = release.obtain(file, Some(&sha256)).await?;
        assets.push(Asset { name: name.to_owned(), path, sha256 });
    }
    Ok(assets)
}
