//! The BareMetalHosts of the management cluster: listing, changing and following them.

use clusterplan_engine::backend::Step;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use futures::{StreamExt, TryStreamExt};
use kube::api::{
    Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, WatchEvent, WatchParams,
};
use serde_json::{Value, json};
use tokio::time::{Duration, sleep};

use super::host::BareMetalHost;
use crate::kubernetes::management::Management;
use crate::kubernetes::{failure, has_code, list_all};

pub struct Hosts {
    api: Api<DynamicObject>,
    timeout: Duration,
}

impl Hosts {
    pub fn of(management: &Management) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("metal3.io", "v1alpha1", "BareMetalHost"));
        let api = Api::namespaced_with(management.client.clone(), &management.namespace, &resource);
        Hosts { api, timeout: management.timeout }
    }

    pub async fn list(&self) -> Result<Vec<BareMetalHost>, Failure> {
        let all = list_all(&self.api, ListParams::default()).await.map_err(failure("list the BareMetalHosts"))?;
        Ok(all.iter().map(|host| BareMetalHost(json!(host))).collect())
    }

    /// Changes the very version that was seen, or nothing: then it returns false.
    pub async fn patch(&self, host: &BareMetalHost, mut patch: Value) -> Result<bool, Failure> {
        patch["metadata"]["resourceVersion"] = host.text("/metadata/resourceVersion").into();
        match self.api.patch(host.name(), &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(error) if has_code(&error, 409) => Ok(false),
            patched => patched.map(|_| true).map_err(failure(&format!("change the host {}", host.name()))),
        }
    }

    /// Watches a host until it `is_there`. An error fails it only if it is new: the operator retries by itself.
    pub async fn follow(
        &self,
        start: &BareMetalHost,
        goal: &str,
        step: &Step<'_>,
        is_there: fn(&BareMetalHost) -> bool,
    ) -> Result<(), Failure> {
        let (mut last, name) = (start.clone(), start.name());
        let watch = async {
            loop {
                // It begins with the host as it is. A watch that ends or breaks is begun again.
                let parameters =
                    WatchParams::default().fields(&format!("metadata.name={name}")).timeout(20).disable_bookmarks();
                if let Ok(events) = self.api.watch(&parameters, "").await {
                    let mut events = events.boxed();
                    while let Ok(Some(event)) = events.try_next().await {
                        let host = match event {
                            WatchEvent::Added(host) | WatchEvent::Modified(host) => BareMetalHost(json!(host)),
                            WatchEvent::Deleted(_) => return Err(Failure::new(format!("the host {name} was deleted"))),
                            _ => break,
                        };
                        match host.error() {
                            _ if host.machine() != start.machine() => {
                                return Err(Failure::new(format!("someone else took the host {name}")));
                            }
                            _ if is_there(&host) => return Ok(()),
                            _ if host.has_given_up() => return Err(Failure::new(host.how_to_retry())),
                            Some(error) if host.errors() > last.errors() => return Err(Failure::new(error)),
                            _ => (step.note)(format!("{name} is {}", host.state())),
                        }
                        last = host;
                    }
                }
                sleep(Duration::from_secs(1)).await;
            }
        };
        let (code, ending) = tokio::select! {
            outcome = watch => return outcome,
            () = step.interrupt.cancelled() => (ErrorCode::Interrupted, "interrupted".into()),
            () = sleep(self.timeout) => (ErrorCode::TimedOut, format!("timed out after {} s", self.timeout.as_secs())),
        };
        let state = last.error().unwrap_or(format!("it is {}", last.state()));
        Err(code.because(format!("{ending} waiting for the host {name} to be {goal} ({state})")))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// Two real claimants seldom collide, so the conflict is staged.
    #[tokio::test]
    async fn a_patch_names_the_version_that_was_seen_and_yields_to_a_newer_one() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let management = Management {
            cluster: "shop".parse().unwrap(),
            client: config.try_into().unwrap(),
            namespace: "metal3".into(),
            timeout: Duration::ZERO,
        };
        let server = std::thread::spawn(move || {
            let (client, _) = listener.accept().unwrap();
            let mut request = BufReader::new(&client);
            let _end_of_headers = (&mut request).lines().map(Result::unwrap).find(String::is_empty);
            let body = serde_json::Deserializer::from_reader(request).into_iter::<Value>().next();
            let status = json!({ "status": "Failure", "reason": "Conflict", "code": 409 }).to_string();
            write!(&client, "HTTP/1.1 409 Conflict\r\nContent-Length: {}\r\n\r\n{status}", status.len()).unwrap();
            body.unwrap().unwrap()
        });
        let seen = BareMetalHost(json!({ "metadata": { "name": "bm-1", "resourceVersion": "7" } }));
        assert!(!Hosts::of(&management).patch(&seen, json!({})).await.unwrap());
        assert_eq!(server.join().unwrap(), json!({ "metadata": { "resourceVersion": "7" } }));
    }
}
