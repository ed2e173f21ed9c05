//! What a reviewer must know of an object before all else: the power that it grants, its images and its rules.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::object::ObjectId;
use crate::types::masking::KeyContext;
use crate::types::words;

const RBAC: &str = "rbac.authorization.k8s.io";
const POWERFUL_ROLES: [&str; 3] = ["cluster-admin", "admin", "edit"];
const EVERYONE: [&str; 3] = ["system:anonymous", "system:unauthenticated", "system:authenticated"];
const ESCALATING_VERBS: [&str; 3] = ["escalate", "bind", "impersonate"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectSummary {
    /// As phrases that follow its name.
    pub powers: BTreeSet<String>,
    /// By container.
    pub images: BTreeMap<String, String>,
    /// What a role allows, by resource; or whom a binding gives which role.
    pub rules: BTreeMap<String, BTreeSet<String>>,
    /// Where it has a chart installed.
    pub release_namespace: Option<String>,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    KeyContext::Ordinary.mask(value.as_str().unwrap_or_default()).into_owned()
}

/// Powers are judged by this, and not by the masked text: a password may be any word.
fn is_among(value: &Value, words: &[&str]) -> bool {
    words.iter().any(|word| value == word)
}

impl ObjectSummary {
    pub fn of(id: &ObjectId, body: &Value) -> Self {
        let mut summary = ObjectSummary::default();
        match (id.group.as_str(), id.kind.as_str()) {
            _ if id.is_chart() => {
                summary.release_namespace = id.chart_settings(body)["targetNamespace"].as_str().map(Into::into)
            }
            (RBAC, "Role" | "ClusterRole") => list(&body["rules"]).for_each(|rule| summary.note_rule(id, rule)),
            (RBAC, _) => summary.note_binding(body),
            _ if id.configures_admission() => {
                let verb = if id.kind.starts_with("Mutating") { "change" } else { "see and refuse" };
                for webhook in list(&body["webhooks"]) {
                    let resources = list(&webhook["rules"]).flat_map(|rule| list(&rule["resources"])).map(text);
                    let resources = words::list(resources.collect::<BTreeSet<_>>(), 8);
                    // The rest of its URL may be a credential.
                    let url = webhook["clientConfig"]["url"].as_str().and_then(|url| Url::parse(url).ok());
                    let place = url.and_then(|url| Some(format!(" at {}", url.host_str()?)));
                    let name = text(&webhook["name"]) + &place.unwrap_or_default();
                    summary.powers.insert(format!("lets the webhook {name} {verb} {resources}"));
                }
            }
            ("apiregistration.k8s.io", _) => _ = summary.powers.insert("serves a part of the API".into()),
            ("", "Namespace") if body["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged" => {
                summary.powers.insert("admits privileged pods".into());
            }
            _ if id.is_crd() => {}
            _ => summary.note_pods(&body["spec"]),
        }
        summary
    }

    fn note_rule(&mut self, id: &ObjectId, rule: &Value) {
        let verbs: BTreeSet<_> = list(&rule["verbs"]).map(text).collect();
        let has = |wanted: &[&str]| list(&rule["verbs"]).any(|verb| is_among(verb, wanted));
        let names = words::list(list(&rule["resourceNames"]).map(text), usize::MAX);
        let groups: Vec<_> = list(&rule["apiGroups"]).map(text).collect();
        let resources = list(&rule["resources"]).flat_map(|resource| {
            groups.iter().map(|group| format!("{}.{group}", text(resource)).trim_end_matches('.').to_owned())
        });
        let opens_secrets = list(&rule["resources"]).any(|resource| is_among(resource, &["secrets", "*"]))
            && list(&rule["apiGroups"]).any(|group| is_among(group, &["", "*"]))
            && names.is_empty();
        if opens_secrets && has(&["*", "get", "list", "watch"]) && id.kind == "ClusterRole" {
            self.powers.insert("allows reading every Secret".into());
        }
        for resource in resources.chain(list(&rule["nonResourceURLs"]).map(text)) {
            if has(&ESCALATING_VERBS) || (resource == "*.*" && has(&["*"])) {
                self.powers.insert(format!("allows {} on {resource}", words::list(&verbs, 8)));
            }
            let resource = if names.is_empty() { resource } else { format!("{resource} ({names})") };
            self.rules.entry(resource).or_default().extend(verbs.iter().cloned());
        }
    }

    fn note_binding(&mut self, body: &Value) {
        let role = text(&body["roleRef"]["name"]);
        let is_powerful =
            is_among(&body["roleRef"]["name"], &POWERFUL_ROLES) && body["roleRef"]["kind"] == "ClusterRole";
        for subject in list(&body["subjects"]) {
            let namespace = subject.get("namespace").map(|namespace| text(namespace) + "/").unwrap_or_default();
            let (name, is_everyone) = (text(&subject["name"]), is_among(&subject["name"], &EVERYONE));
            let subject = format!("{} {namespace}{name}", text(&subject["kind"]));
            if is_everyone || is_powerful {
                self.powers.insert(format!("gives {role} to {subject}"));
            } else {
                self.rules.entry(subject).or_default().insert(role.clone());
            }
        }
    }

    /// At any depth, so that pods are found in a CronJob and in an operator's own kinds.
    fn note_pods(&mut self, value: &Value) {
        for (key, inner) in value.as_object().into_iter().flatten() {
            let power = match (key.as_str(), inner) {
                ("privileged", Value::Bool(true)) => Some("runs privileged".into()),
                ("hostNetwork", Value::Bool(true)) => Some("uses the host's network".into()),
                ("hostPID", Value::Bool(true)) => Some("sees the host's processes".into()),
                ("hostIPC", Value::Bool(true)) => Some("shares the host's IPC".into()),
                ("hostPath", _) if inner["path"].is_string() => {
                    Some(format!("mounts the host path {}", text(&inner["path"])))
                }
                _ => None,
            };
            self.powers.extend(power);
            let capabilities =
                list(&inner["add"]).filter(|added| key == "capabilities" && *added != "NET_BIND_SERVICE");
            self.powers.extend(capabilities.map(|added| format!("has the capability {}", text(added))));
            if key == "image" && inner.is_string() {
                self.images.insert(text(&value["name"]), text(inner));
            }
            self.note_pods(inner);
        }
        list(value).for_each(|element| self.note_pods(element));
    }
}
