//! What a live plan tells of the charts' own objects: what Helm will change, and what people have.

use std::collections::BTreeSet;

use clusterplan_engine::backend::Releases;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::ClusterView;
use clusterplan_engine::plan::Plan;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::masking::{KeyContext, remember, remember_credentials};
use clusterplan_engine::types::sops::{scalars, value_at};
use clusterplan_engine::types::stacks::{Chart, ChartRelease, ChartSource, RemoteChart, Rendered, Rendering, Stack};
use clusterplan_engine::types::words;
use futures::StreamExt;
use futures::future::join_all;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::release::Revision;
use super::{Deployer, fields};
use crate::kubernetes::charts::{SYSTEM, VALUES_KEY, values_name};
use crate::kubernetes::objects::{Objects, Resource, WIDTH};
use crate::programs::helm::Capabilities;
use crate::programs::parse_rendered;
use crate::util::decoded;

/// The revision of a chart that is deployed.
struct Installed {
    namespace: String,
    content: Value,
    /// Whether it exists, and the cluster has no record of the chart.
    is_foreign: bool,
}

impl Installed {
    fn objects(&self) -> Result<Vec<Rendered>, Failure> {
        parse_rendered(self.content["manifest"].as_str().unwrap_or_default(), &self.namespace, &mut Default::default())
    }

    /// With its hooks, and the definitions of the chart itself. Helm keeps none of a subchart's.
    fn all_objects(&self) -> Result<Vec<Rendered>, Failure> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let hooks = self.content["hooks"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|hook| (text(&hook["path"]), text(&hook["manifest"])));
        let files = self.content["chart"]["files"].as_array().into_iter().flatten();
        let definitions = files
            .map(|file| (format!("/{}", text(&file["name"])), file))
            .filter(|(name, _)| name.starts_with("/crds/") && !name.ends_with(".md"));
        let definitions = definitions.map(|(name, file)| (name, decoded(&text(&file["data"])).unwrap_or_default()));
        let rest: String =
            hooks.chain(definitions).map(|(name, manifest)| format!("\n---\n# Source: {name}\n{manifest}")).collect();
        Ok([self.objects()?, parse_rendered(&rest, &self.namespace, &mut Default::default())?].concat())
    }

    /// The chart as it is installed, if that is another version from the same repository.
    fn as_chart(&self, wanted: &Chart) -> Option<Chart> {
        let (ChartSource::Remote(remote), metadata) =
            (&wanted.release.as_ref()?.source, &self.content["chart"]["metadata"])
        else {
            return None;
        };
        let version = metadata["version"].as_str().filter(|_| metadata["name"] == wanted.own_name())?;
        let source = ChartSource::Remote(RemoteChart { version: version.into(), ..remote.clone() });
        Some(Chart {
            release: Some(ChartRelease { source, namespace: self.namespace.clone() }),
            values: self.content.get("config").cloned().unwrap_or(serde_json::json!({})),
            secret_values: Default::default(),
            ..wanted.clone()
        })
    }
}

impl Deployer {
    pub async fn releases(&self, plan: &Plan, desired: &Desired, view: Option<&ClusterView>) -> Releases {
        let (objects, capabilities) = (self.kubernetes.objects(), OnceCell::new());
        let ask_capabilities = async || {
            let mut capabilities = Capabilities::declared(desired.cluster.version, &desired.stacks);
            if view.is_some() {
                capabilities.apis.extend(objects.served_apis().await.unwrap_or_default());
            }
            capabilities
        };
        let mut each = Vec::new();
        for (name, stack) in desired.stacks.iter().filter(|(name, _)| desired.selects_stack(name)) {
            let inventory = view.and_then(|view| view.stacks.get(name));
            let Some(chart) =
                stack.chart.as_deref().filter(|_| inventory.is_none_or(|inventory| !inventory.is_handed_over()))
            else {
                continue;
            };
            let changes = plan.stacks.iter().any(|change| change.stack == *name);
            let (objects, capabilities, ask_capabilities) = (&objects, &capabilities, &ask_capabilities);
            each.push(async move {
                let installed = if view.is_some() { installed(objects, stack, chart).await } else { Ok(None) };
                let drift = match &installed {
                    Ok(Some(installed)) if installed.is_foreign => {
                        Some(format!("its release in {} exists, and is adopted in place", installed.namespace))
                    }
                    Ok(Some(installed)) => drift(objects, installed)
                        .await
                        .unwrap_or_else(|cause| Some(format!("its objects cannot be read: {cause}"))),
                    Ok(None)
                        if !changes
                            && chart.release.is_some()
                            && inventory.is_some_and(|inventory| inventory.is_settled) =>
                    {
                        Some("its release is gone, and only an edit of the chart brings it back".into())
                    }
                    _ => None,
                };
                let rendering = match installed {
                    _ if !changes => None,
                    Ok(installed) => {
                        Some(self.render(chart, installed, capabilities.get_or_init(ask_capabilities).await).await)
                    }
                    Err(failure) => Some(Err(failure)),
                };
                (name, drift, rendering)
            });
        }
        let mut releases = Releases::default();
        for (name, drift, rendering) in join_all(each).await {
            releases.drift.extend(drift.map(|drift| format!("in the chart {name}, {drift}")));
            releases.renderings.extend(rendering.map(|rendering| (name.clone(), rendering)));
        }
        releases
    }

    /// What is installed is rendered anew where it can be, so that what came from `lookup` is the same on both sides.
    async fn render(
        &self,
        chart: &Chart,
        installed: Option<Installed>,
        capabilities: &Capabilities,
    ) -> Result<Rendering, Failure> {
        let after = self.helm.prepare(chart).await?;
        let before = match installed.as_ref().and_then(|installed| installed.as_chart(chart)) {
            Some(former) => self.helm.prepare(&former).await.ok(),
            None => None,
        };
        let releases: Vec<_> = before.iter().chain([&after]).collect();
        let mut pairs = self.helm.render(&releases, capabilities, installed.is_some()).await?;
        let after = pairs.pop().unwrap_or_default();
        let before = match (pairs.pop(), installed) {
            (Some(pair), _) => pair,
            (None, Some(installed)) => installed.all_objects().map(|objects| [objects.clone(), objects])?,
            (None, None) => Default::default(),
        };
        Ok(Rendering { before, after })
    }
}

/// It also has the masker hide the secret values that the release was given, which may since have been rotated.
async fn installed(objects: &Objects, stack: &Stack, chart: &Chart) -> Result<Option<Installed>, Failure> {
    let (Some(release), Some(own)) = (&chart.release, stack.objects.iter().find(|object| object.id.is_chart())) else {
        return Ok(None);
    };
    let Some(resource) = objects.resource(own.api_version(), &own.id.kind).await? else { return Ok(None) };
    let live = objects.get(&resource.path_of(&own.id, &[])).await?;
    let namespace = live
        .as_ref()
        .and_then(|live| own.id.chart_settings(live)["targetNamespace"].as_str())
        .unwrap_or(&release.namespace);
    let Some(content) =
        Revision::deployed(objects, &chart.name, namespace).await?.and_then(|revision| revision.content())
    else {
        return Ok(None);
    };
    let secret =
        objects.get(&Resource::known("v1", "secrets", true).path(Some(SYSTEM), &[&values_name(chart)], &[])).await?;
    let given =
        secret.and_then(|secret| serde_json::from_str::<Value>(&decoded(secret["data"][VALUES_KEY].as_str()?)?).ok());
    remember_credentials(&content["config"], KeyContext::Ordinary);
    let in_use = chart.secret_values.keys().filter_map(|keys| value_at(&content["config"], keys));
    in_use.chain(&given).flat_map(scalars).for_each(|value| remember(&value));
    Ok(Some(Installed { namespace: namespace.into(), is_foreign: live.is_none(), content }))
}

/// What people have done to the release's objects. Helm undoes none of it until its next upgrade.
async fn drift(objects: &Objects, installed: &Installed) -> Result<Option<String>, Failure> {
    let look = async |Rendered { mut object, .. }| {
        // A Job may delete itself, and a definition is too large to fetch at every plan.
        if object.id.is("batch", "Job") || object.id.is_crd() {
            return Ok(None);
        }
        let Some(resource) = objects.resource(object.api_version(), &object.id.kind).await? else { return Ok(None) };
        object.place(resource.is_namespaced, &installed.namespace);
        let Some(live) = objects.get(&resource.path_of(&object.id, &[])).await? else {
            return Ok::<_, Failure>(Some(format!("{} was deleted in the cluster", object.id)));
        };
        let edits: BTreeSet<_> =
            fields::edits(&object.body, &live).into_iter().chain(fields::additions(&object.body, &live)).collect();
        Ok((!edits.is_empty()).then(|| format!("{} has {}", object.id, words::list(edits, 5))))
    };
    let mut looks = Vec::new();
    installed.objects()?.into_iter().for_each(|rendered| looks.push(look(rendered)));
    let found: Vec<_> = futures::stream::iter(looks).buffered(WIDTH).collect().await;
    let clauses: Vec<String> = found.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
    Ok((!clauses.is_empty()).then(|| format!("{}; apply does not undo that", words::list(clauses, 10))))
}
