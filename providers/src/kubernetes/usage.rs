//! Asks the cluster who would mind an upgrade: Helm's releases, and the clients of deprecated APIs.

use std::collections::BTreeSet;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::upgrade::{HelmRelease, Minor, Request, Usage};
use http::Method;

use super::objects::Objects;
use super::stacks::release::Revision;
use super::{Kubernetes, failure};
use crate::programs::parse_rendered;
use crate::util::seen;

const METRIC: &str = "apiserver_requested_deprecated_apis{";

impl Kubernetes {
    pub(crate) async fn usage(&self) -> Usage {
        let objects = self.objects();
        let (releases, requests) = futures::join!(releases(&objects), requests(&objects));
        Usage { releases: seen(releases), requests: seen(requests), today: Some(jiff::Zoned::now().date()) }
    }
}

async fn releases(objects: &Objects) -> Result<Vec<HelmRelease>, Failure> {
    let release = |revision: Revision| {
        let (content, metadata) = (revision.content().unwrap_or_default(), &revision.0["metadata"]);
        let (namespace, chart) = (metadata["namespace"].as_str().unwrap_or_default(), &content["chart"]["metadata"]);
        // A release with no object has no manifest.
        let manifest = content.is_object().then(|| content["manifest"].as_str().unwrap_or_default());
        let rendered = manifest.and_then(|text| parse_rendered(text, namespace, &mut Default::default()).ok());
        HelmRelease {
            namespace: namespace.into(),
            name: metadata["labels"]["name"].as_str().unwrap_or_default().into(),
            chart_version: chart["version"].as_str().unwrap_or_default().into(),
            kube_version: chart["kubeVersion"].as_str().map(str::to_owned),
            objects: rendered
                .map(|all| all.into_iter().map(|each| (each.object.api_version().into(), each.object.id)).collect()),
        }
    };
    Ok(Revision::deployed_anywhere(objects).await?.into_iter().map(release).collect())
}

async fn requests(objects: &Objects) -> Result<Vec<Request>, Failure> {
    let metrics = objects.text(Method::GET, "/metrics", None).await.map_err(failure("read the API's metrics"))?;
    // A subresource has a line of its own.
    Ok(metrics.lines().filter_map(request).collect::<BTreeSet<_>>().into_iter().collect())
}

fn request(line: &str) -> Option<Request> {
    let (labels, _) = line.strip_prefix(METRIC)?.split_once('}')?;
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
    };
    Some(Request {
        api_version: format!("{}/{}", label("group"), label("version")).trim_start_matches('/').into(),
        resource: label("resource").into(),
        removal: Minor::parse(label("removed_release")),
    })
}
