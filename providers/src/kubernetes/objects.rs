//! Objects of any kind, as JSON.

use std::sync::Arc;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::ObjectId;
use http::Method;
use serde_json::{Value, json};
use url::Url;

use super::{Kubernetes, failure, has_code};
use crate::util::OncePerKey;

pub const MANAGER: &str = "clusterplan";
pub const PATCHER: &str = "clusterplan-patch";
/// Requests that are under way at once.
pub const WIDTH: usize = 16;
const DRY_RUN: (&str, &str) = ("dryRun", "All");

/// Where the objects of one kind are served.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: String,
    plural: String,
    pub is_namespaced: bool,
}

/// It asks once what each API version serves, so it is made anew when that may have changed.
pub struct Objects {
    client: kube::Client,
    discovered: OncePerKey<String, Option<Arc<Value>>>,
}

fn root(api_version: &str) -> String {
    if api_version == "v1" { "/api/v1".into() } else { format!("/apis/{api_version}") }
}

impl Resource {
    /// For a kind that every cluster has.
    pub fn known(api_version: &str, plural: &str, is_namespaced: bool) -> Self {
        Resource { api_version: api_version.into(), plural: plural.into(), is_namespaced }
    }

    /// `rest` is the name, and any subresource.
    pub fn path(&self, namespace: Option<&str>, rest: &[&str], query: &[(&str, &str)]) -> String {
        let Ok(mut url) = Url::parse(&format!("https://api{}", root(&self.api_version))) else { return String::new() };
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(
                namespace.filter(|_| self.is_namespaced).into_iter().flat_map(|namespace| ["namespaces", namespace]),
            );
            segments.push(&self.plural).extend(rest);
        }
        url.query_pairs_mut().extend_pairs(query);
        url[url::Position::BeforePath..].to_owned()
    }

    pub fn path_of(&self, id: &ObjectId, query: &[(&str, &str)]) -> String {
        self.path(id.namespace.as_deref(), &[&id.name], query)
    }
}

impl Kubernetes {
    pub fn objects(&self) -> Objects {
        Objects::new(self.client.clone())
    }
}

impl Objects {
    pub fn new(client: kube::Client) -> Self {
        Objects { client, discovered: OncePerKey::default() }
    }

    pub async fn text(&self, method: Method, path: &str, body: Option<&Value>) -> kube::Result<String> {
        let kind = match body {
            Some(Value::Array(_)) if method == Method::PATCH => "application/json-patch+json",
            _ if method == Method::PATCH => "application/apply-patch+yaml",
            _ => "application/json",
        };
        let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        self.client.request_text(request.map_err(kube::Error::HttpError)?).await
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> kube::Result<Value> {
        serde_json::from_str(&self.text(method, path, body).await?).map_err(kube::Error::SerdeError)
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>, Failure> {
        match self.send(Method::GET, path, None).await {
            Err(error) if has_code(&error, 404) => Ok(None),
            found => found.map(Some).map_err(failure(&format!("read {}", path.trim_end_matches('?')))),
        }
    }

    pub async fn list(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Value>, Failure> {
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let query = [("labelSelector", labels), ("limit", "500"), ("continue", &token)];
            let mut page = self.get(&resource.path(namespace, &[], &query)).await?.unwrap_or_default();
            all.append(page["items"].as_array_mut().unwrap_or(&mut Vec::new()));
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(next) => token = next.to_owned(),
                None => return Ok(all),
            }
        }
    }

    /// Server-side, taking over every field that `body` has.
    pub async fn apply(&self, resource: &Resource, id: &ObjectId, body: &Value, is_dry: bool) -> kube::Result<Value> {
        let mut query = vec![("fieldManager", MANAGER), ("force", "true"), ("fieldValidation", "Strict")];
        query.extend(is_dry.then_some(DRY_RUN));
        self.send(Method::PATCH, &resource.path_of(id, &query), Some(body)).await
    }

    /// A JSON patch, under a manager of its own.
    pub async fn patch(&self, resource: &Resource, id: &ObjectId, steps: &Value, is_dry: bool) -> kube::Result<Value> {
        let mut query = vec![("fieldManager", PATCHER)];
        query.extend(is_dry.then_some(DRY_RUN));
        self.send(Method::PATCH, &resource.path_of(id, &query), Some(steps)).await
    }

    /// Spares another object of the same name.
    pub async fn delete(&self, resource: &Resource, id: &ObjectId, uid: &str) -> Result<(), Failure> {
        let options = json!({ "preconditions": { "uid": uid }, "propagationPolicy": "Background" });
        match self.send(Method::DELETE, &resource.path_of(id, &[]), Some(&options)).await {
            Err(error) if !has_code(&error, 404) && !has_code(&error, 409) => {
                Err(failure(&format!("delete {id}"))(error))
            }
            _ => Ok(()),
        }
    }

    async fn discover(&self, path: String) -> Result<Option<Arc<Value>>, Failure> {
        self.discovered.get_or_try_init(path.clone(), async { Ok(self.get(&path).await?.map(Arc::new)) }).await
    }

    pub async fn resource(&self, api_version: &str, kind: &str) -> Result<Option<Resource>, Failure> {
        let listing = self.discover(root(api_version)).await?.unwrap_or_default();
        let mut served = listing["resources"].as_array().into_iter().flatten();
        let found = served.find(|resource| {
            resource["kind"] == kind && resource["name"].as_str().is_some_and(|name| !name.contains('/'))
        });
        Ok(found.and_then(|resource| {
            Some(Resource::known(api_version, resource["name"].as_str()?, resource["namespaced"] == true))
        }))
    }

    /// Each `GROUP/VERSION` that answers, and each `GROUP/VERSION/KIND` of it.
    pub async fn served_apis(&self) -> Result<Vec<String>, Failure> {
        let listing = self.discover("/apis".into()).await?.unwrap_or_default();
        let versions =
            listing["groups"].as_array().into_iter().flatten().filter_map(|group| group["versions"].as_array());
        let versions = versions.flatten().filter_map(|version| version["groupVersion"].as_str()).chain(["v1"]);
        let kinds_of = async |version: &str| {
            let listing = self.discover(root(version)).await.ok().flatten().unwrap_or_default();
            let kinds =
                listing["resources"].as_array().into_iter().flatten().filter_map(|resource| resource["kind"].as_str());
            kinds.map(|kind| format!("{version}/{kind}")).chain([version.to_owned()]).collect::<Vec<_>>()
        };
        let mut each = Vec::new();
        versions.for_each(|version| each.push(kinds_of(version)));
        Ok(futures::future::join_all(each).await.concat())
    }

    /// At whichever version serves it.
    pub async fn resource_of(&self, id: &ObjectId) -> Result<Option<Resource>, Failure> {
        if id.group.is_empty() {
            return self.resource("v1", &id.kind).await;
        }
        let group = self.discover(format!("/apis/{}", id.group)).await?.unwrap_or_default();
        for version in
            group["versions"].as_array().into_iter().flatten().filter_map(|version| version["groupVersion"].as_str())
        {
            if let Some(resource) = self.resource(version, &id.kind).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }
}
