//! Finds out which releases there are: from upstream's channels, a mirror's copy of them, or a folder.

use std::collections::BTreeSet;

use clusterplan_engine::config::load::Source;
use clusterplan_engine::config::{Channels, Origin};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::version::Version;
use clusterplan_engine::upgrade::path::MAX_STEPS;
use futures::future::join_all;
use serde_json::Value;
use url::Url;

use crate::local::Folder;
use crate::transport::download::download;

const MAX_LIST_BYTES: u64 = 1 << 20;

/// Those from the minor version of `from` up to `to`, with no candidates. A channel tells only its newest.
pub async fn find(
    channels: Channels,
    origin: &Origin,
    folder: &Folder,
    from: Version,
    to: Option<Version>,
) -> Result<BTreeSet<Version>, Failure> {
    let base = |upstream: &str| match origin {
        Origin::Mirror(url) => Ok(url.clone()),
        Origin::Upstream | Origin::Folder(_) => upstream.parse::<Url>().map_err(Failure::new),
    };
    let names = match (origin, channels) {
        (Origin::Folder(path), _) => {
            let entries = folder.list(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
            entries.into_iter().flatten().filter(|entry| !entry.is_file).map(|entry| entry.name).collect()
        }
        (_, Channels::Server(upstream)) => of_server(&base(upstream)?).await?,
        (_, Channels::StableFiles(upstream)) => of_stable_files(&base(upstream)?, from, to).await?,
    };
    let releases = names.iter().filter(|name| !name.contains('-')).filter_map(|name| name.parse::<Version>().ok());
    let releases: Vec<_> = releases.filter(|release| release.is_of_k3s() == from.is_of_k3s()).collect();
    if releases.is_empty() {
        return Err("no release of this distribution is listed".into());
    }
    let is_wanted = |release: &Version| *release > from && to.is_none_or(|to| *release <= to);
    Ok(releases.into_iter().filter(is_wanted).collect())
}

async fn of_server(base: &Url) -> Result<Vec<String>, Failure> {
    let listing: Value = serde_json::from_str(&read(base, "channels").await?).unwrap_or_default();
    let channels = listing["data"].as_array().ok_or("`channels` is not the JSON of a channel server")?;
    Ok(channels.iter().filter_map(|channel| channel["latest"].as_str()).map(str::to_owned).collect())
}

async fn of_stable_files(base: &Url, from: Version, to: Option<Version>) -> Result<Vec<String>, Failure> {
    let newest = match to {
        Some(to) => to,
        None => read(base, "stable.txt").await?.parse().map_err(|_| "`stable.txt` names no release")?,
    };
    let minors = (0..newest.minors_after(from).min(MAX_STEPS)).map(|minors| i64::from(from.minor()) + minors);
    let files = join_all(minors.map(async |minor| read(base, &format!("stable-1.{minor}.txt")).await)).await;
    // A step whose file is missing is shown by its minor version alone.
    Ok(files.into_iter().flatten().chain([newest.to_string()]).collect())
}

async fn read(base: &Url, name: &str) -> Result<String, Failure> {
    let (mut url, folder) = (base.clone(), tempfile::tempdir().map_err(Failure::local)?);
    url.set_path(&format!("{}/{name}", base.path().trim_end_matches('/')));
    // The rest of the URL may hold a password.
    let (host, path) = (base.host_str().unwrap_or_default(), folder.path().join(name));
    download(url, &path, MAX_LIST_BYTES)
        .await
        .map_err(|failure| failure.context(format!("cannot download `{name}` from {host}")))?;
    let bytes = std::fs::read(path).map_err(Failure::local)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned())
}
