//! Renders the stacks and charts that differ between two revisions. It fetches no secret.

use std::path::PathBuf;
use std::sync::Arc;

use clusterplan_engine::config::load::{MAX_FILE_BYTES, decode};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::problem::Location;
use clusterplan_engine::types::sops;
use clusterplan_engine::types::stacks::{
    self, Chart, MAX_OBJECTS, Object, Pending, Rendering, Renderings, Stack, Stacks, manifest,
};
use clusterplan_engine::types::version::Version;
use futures::StreamExt;

use super::helm::{Capabilities, Helm};
use super::kustomize::{self, FileTree};
use super::workspace::{Network, Trust, Workspace};
use crate::local::Secrets;
use crate::transport::download;

const WIDTH: usize = 4;

pub struct Reviewer {
    workspace: Workspace,
    helm: Helm,
}

impl Reviewer {
    pub fn new() -> Result<Self, Failure> {
        Ok(Reviewer {
            workspace: Workspace::new(Trust::Stranger)?,
            helm: Helm::new(Trust::Stranger, Arc::new(Secrets::offline())),
        })
    }

    /// What is wrong with each kustomization, as far as that can be told with no network.
    pub async fn faults(folders: &[(Location, PathBuf)], tree: FileTree<'_>) -> Vec<(Location, Failure)> {
        let builds = folders.iter().map(async |(at, folder)| {
            let workspace = Workspace::new(Trust::Stranger).ok()?;
            match kustomize::build(&workspace, tree, folder, Network::Closed).await {
                Ok(text) => {
                    let id = manifest::objects(&text).ok()?.into_iter().find(Object::has_mistyped_namespace)?.id;
                    let cause =
                        format!("{}: the namespace of {id} is not a string; put it in quotes", folder.display());
                    Some((*at, cause.into()))
                }
                Err(failure) => (failure.code == ErrorCode::InvalidInput).then_some((*at, failure)),
            }
        });
        futures::stream::iter(builds).buffered(WIDTH).filter_map(std::future::ready).collect().await
    }

    /// Completes the stacks that differ, on both sides or on neither. Returns why, for each that it could not.
    pub async fn stacks(&self, [old, new]: [&mut Stacks; 2], trees: [FileTree<'_>; 2]) -> Vec<String> {
        let names: std::collections::BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
        let differing = names.into_iter().filter(|name| {
            let inputs = |stacks: &Stacks| {
                stacks.get(name).map(|stack| (stack.with_secrets_unread().pending, stack.namespace.clone()))
            };
            let sides = [inputs(old), inputs(new)];
            sides[0] != sides[1] && sides.iter().flatten().any(|(pending, _)| !pending.is_empty())
        });
        let completions = differing.map(async |name| {
            let sides =
                futures::join!(self.complete(old.get(&name), trees[0]), self.complete(new.get(&name), trees[1]));
            (name, sides)
        });
        let mut warnings = Vec::new();
        for (name, sides) in futures::stream::iter(completions).buffered(WIDTH).collect::<Vec<_>>().await {
            match sides {
                (Ok(before), Ok(after)) => {
                    old.extend(before.map(|stack| (name.clone(), stack)));
                    new.extend(after.map(|stack| (name, stack)));
                }
                (_, Err(failure)) if failure.code == ErrorCode::InvalidInput => {
                    new.entry(name).and_modify(|stack| stack.fault = Some(failure.cause));
                }
                (_, Err(failure)) | (Err(failure), _) => warnings.push(format!("{name} is not rendered: {failure}")),
            }
        }
        [old, new].into_iter().for_each(|stacks| stacks::scope(stacks, |_| None));
        warnings
    }

    async fn complete(&self, stack: Option<&Stack>, tree: FileTree<'_>) -> Result<Option<Stack>, Failure> {
        let Some(mut stack) = stack.map(Stack::with_secrets_unread) else { return Ok(None) };
        for pending in std::mem::take(&mut stack.pending) {
            let text = match pending {
                Pending::Download { url, sha256, headers } if headers.is_empty() => {
                    let cache = self.workspace.new_folder()?;
                    let bytes = download::pinned(&url, &sha256, http::HeaderMap::new(), &cache, MAX_FILE_BYTES).await?;
                    decode(bytes).map_err(|(cause, _)| cause)?
                }
                Pending::Kustomization { folder, .. } => {
                    kustomize::build(&self.workspace, tree, &folder, Network::Open).await?
                }
                Pending::Download { .. } | Pending::Encrypted { .. } | Pending::Secret { .. } => {
                    return Err("its objects are not to be had without a secret".into());
                }
            };
            let documents = manifest::documents(&text)?.into_iter();
            let documents =
                documents.map(
                    |document| if sops::is_encrypted(&document) { sops::without_metadata(document) } else { document },
                );
            stack.objects.extend(manifest::objects_in(documents.collect())?);
        }
        stack.fault = None;
        (stack.objects.len() <= MAX_OBJECTS)
            .then_some(Some(stack))
            .ok_or(format!("it has more than {MAX_OBJECTS} objects").into())
    }

    pub async fn charts(&self, [old, new]: [&Stacks; 2], version: Version) -> Renderings {
        let capabilities = Capabilities::declared(version, new);
        let renderings = new.iter().map(async |(name, stack)| {
            let (before, after) = (old.get(name).and_then(|stack| stack.chart.as_deref()), stack.chart.as_deref()?);
            (before != Some(after)).then_some(())?;
            Some((name.clone(), self.chart(before, after, &capabilities).await))
        });
        futures::stream::iter(renderings).buffered(WIDTH).filter_map(std::future::ready).collect().await
    }

    async fn chart(
        &self,
        before: Option<&Chart>,
        after: &Chart,
        capabilities: &Capabilities,
    ) -> Result<Rendering, Failure> {
        let releases =
            futures::future::try_join_all(before.into_iter().chain([after]).map(|chart| self.helm.prepare(chart)))
                .await?;
        let mut pairs = self.helm.render(&Vec::from_iter(&releases), capabilities, before.is_some()).await?;
        Ok(Rendering { after: pairs.pop().unwrap_or_default(), before: pairs.pop().unwrap_or_default() })
    }
}
