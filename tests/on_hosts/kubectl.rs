//! The real kubectl, in a lab's network.

use std::path::PathBuf;

use crate::lab::{Lab, eventually};
use crate::support::Ran;

pub struct Kubectl<'a> {
    lab: &'a Lab,
    pub config: PathBuf,
}

impl<'a> Kubectl<'a> {
    pub fn with(lab: &'a Lab, name: &str, kubeconfig: &str) -> Self {
        let config = lab.path(&format!("{name}.kubeconfig"));
        std::fs::write(&config, kubeconfig).unwrap();
        Kubectl { lab, config }
    }

    pub fn run(&self, arguments: &str) -> Ran {
        let start = ["kubectl", "--kubeconfig", self.config.to_str().unwrap(), "--request-timeout=20s"];
        self.lab.run(&start.into_iter().chain(arguments.split_whitespace()).collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        self.run(arguments).exits(0).stdout
    }

    #[track_caller]
    pub fn apply(&self, manifest: &serde_json::Value) {
        self.apply_as("kubectl", manifest);
    }

    #[track_caller]
    pub fn apply_as(&self, manager: &str, manifest: &serde_json::Value) {
        let file = self.lab.path("manifest.json");
        std::fs::write(&file, manifest.to_string()).unwrap();
        self.ok(&format!("apply --server-side --field-manager {manager} -f {}", file.display()));
    }

    /// The nodes that are Ready and not cordoned.
    pub fn ready_nodes(&self) -> Vec<String> {
        let table = self.ok("get nodes --no-headers");
        let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row[1] == "Ready").map(|row| row[0].to_owned()).collect()
    }

    /// A Deployment on the nodes labelled `tier=web`, under a disruption budget. Each pod takes a
    /// moment to be ready, so that evicting two at once would show.
    pub fn deploy(&self, replicas: u32, min_available: u32) {
        let labels = serde_json::json!({ "app": "web" });
        self.apply(&serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": [
            { "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "web" }, "spec": {
                "replicas": replicas, "selector": { "matchLabels": labels },
                "template": { "metadata": { "labels": labels }, "spec": {
                    "nodeSelector": { "tier": "web" }, "terminationGracePeriodSeconds": 1,
                    "containers": [{ "name": "web", "image": "lab.invalid/busybox:1", "command": ["sleep", "9999"],
                        "readinessProbe": { "exec": { "command": ["true"] }, "initialDelaySeconds": 2, "periodSeconds": 2, "timeoutSeconds": 20 } }] } } } },
            { "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "web-budget" },
              "spec": { "minAvailable": min_available, "selector": { "matchLabels": labels } } },
        ] }));
        eventually("the pods are ready", || self.ready_pods() == Some(replicas as usize));
    }

    /// Counts pods that are ready and not being deleted. `None` if the API did not answer.
    pub fn ready_pods(&self) -> Option<usize> {
        self.ready_pods_at("")
    }

    pub fn ready_pods_at(&self, flags: &str) -> Option<usize> {
        let list = self.run(&format!("{flags} get pods -l app=web -o json"));
        let list: serde_json::Value = serde_json::from_str(&list.stdout).ok().filter(|_| list.code == 0)?;
        let is_ready = |pod: &&serde_json::Value| {
            pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["containerStatuses"][0]["ready"] == true
        };
        Some(list["items"].as_array()?.iter().filter(is_ready).count())
    }
}
