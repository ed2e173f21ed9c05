//! Which files of a Kubernetes release a host needs.

use clusterplan_engine::types::failure::Failure;

use crate::live::linux::artifacts::{Asset, Release};
use crate::local::read_bounded;

pub const UPSTREAM: &str = "https://dl.k8s.io/release";
const MAX_SUM_BYTES: usize = 4096;

/// Kubernetes's name for what `uname -m` prints.
pub fn architecture(machine: &str) -> Option<&'static str> {
    match machine {
        "x86_64" | "amd64" => Some("amd64"),
        "aarch64" | "arm64" => Some("arm64"),
        "ppc64le" => Some("ppc64le"),
        "s390x" => Some("s390x"),
        _ => None,
    }
}

pub async fn assets(release: &Release<'_>, architecture: &str) -> Result<Vec<Asset>, Failure> {
    let place = |name: &str| format!("bin/linux/{architecture}/{name}");
    let has_images = release
        .settings
        .images
        .unwrap_or_else(|| release.local(&place("images.tar")).is_some_and(|path| path.exists()));
    let fetch = async |name: &str| {
        let sum_name = place(&format!("{name}.sha256"));
        let sum = read_bounded(&release.obtain(&sum_name, None).await?, MAX_SUM_BYTES)
            .map_err(|error| format!("cannot read {sum_name}: {error}"))?;
        // `sha256sum` puts the file's name after the sum.
        let sum = String::from_utf8_lossy(&sum)
            .trim_start_matches('\u{feff}')
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .to_lowercase();
        Ok::<_, Failure>(Asset {
            name: name.into(),
            path: release.obtain(&place(name), Some(&sum)).await?,
            sha256: sum,
        })
    };
    let mut assets = Vec::new();
    for name in has_images.then_some("images.tar").into_iter().chain(["kubeadm", "kubectl", "kubelet"]) {
        assets.push(fetch(name).await?);
    }
    Ok(assets)
}
