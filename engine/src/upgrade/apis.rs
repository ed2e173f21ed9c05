//! Who uses an API that a step removes: our stacks, Helm's releases, and the API server's clients.

use super::step::Step;
use super::tables::{self, RemovedApi};
use super::usage::{HelmRelease, Request};
use crate::config::{Concern, Topic};
use crate::types::names::StackName;
use crate::types::stacks::Stack;
use crate::types::words;

fn removed_by(step: Step) -> Vec<RemovedApi> {
    tables::removed_apis().filter(|api| step.crosses(api.release)).collect()
}

pub fn in_stack(step: Step, name: &StackName, stack: &Stack, is_handed_over: bool) -> Vec<Concern> {
    let removed = removed_by(step);
    let concerns = stack.objects.iter().filter_map(|object| {
        let api = removed.iter().find(|api| api.api_version == object.api_version() && api.kind == object.id.kind)?;
        let origin = object.origin.as_ref().map(|origin| format!("{origin}: ")).unwrap_or_default();
        let cure = match api.successor {
            Some(successor) if api.is_successor_late => format!("take it out, upgrade, and add it at {successor}"),
            Some(successor) => format!("move it to {successor}"),
            None => "take it out".into(),
        };
        let message = format!(
            "{origin}{} of the stack {name} is at {}, which {} no longer serves; {cure}",
            object.id, api.api_version, api.release
        );
        // Such a stack is never applied again, unless the cluster is built anew.
        Some(Concern { topic: Topic::Api, blocks: !is_handed_over, message })
    });
    concerns.collect()
}

/// Helm reads the deployed manifest before each upgrade, and fails on a kind that is not served.
pub fn in_release(step: Step, release: &HelmRelease) -> Vec<Concern> {
    let concern = |api: RemovedApi| {
        let objects = release.objects.iter().flatten();
        let users = objects.filter(|(api_version, id)| api.api_version == api_version && api.kind == id.kind);
        let names = Some(words::list(users.map(|(_, id)| &id.name), 5)).filter(|names| !names.is_empty())?;
        let message = format!(
            "the Helm release {}/{} holds {} {names} at {}, which {} no longer serves; upgrade the release first",
            release.namespace, release.name, api.kind, api.api_version, api.release
        );
        Some(Concern::obstacle(Topic::Api, message))
    };
    removed_by(step).into_iter().filter_map(concern).collect()
}

/// Only a warning: the metric stays set until the API server restarts, long after the client is mended.
pub fn in_request(step: Step, request: &Request) -> Option<Concern> {
    let Request { api_version, resource, removal } = request;
    // A removal can come sooner or later than the running release expects.
    let known = tables::removed_apis().find(|api| api.api_version == api_version && api.resource == resource);
    let release = known.map(|api| api.release).or(*removal).filter(|release| step.crosses(*release))?;
    let message = format!(
        "since the API server started, a client has asked for {resource} at {api_version}, which {release} no longer \
         serves; the audit log marks its requests with `k8s.io/deprecated`"
    );
    Some(Concern::warning(Topic::Api, message))
}
