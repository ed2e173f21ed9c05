//! The forecast of real pods, and the gate that keeps a workload up.

use serde_json::{Value, json};

use crate::lab::{Lab, address, eventually};
use crate::support::node;
use crate::watchers::during;

#[test]
fn real_pods_are_forecast_and_a_guarded_workload_stays_up() {
    let lab = Lab::up(3);
    let tier = "labels.tier = 'web'";
    let project = lab.project(
        &[node("cp-1", &address(1), ""), node("w-1", &address(2), tier), node("w-2", &address(3), tier)].concat(),
    );
    project.apply();
    let kubectl = lab.kubectl(&project);
    let deployment = |name: &str, replicas: u32, mut pod: Value, mut container: Value| {
        (container["name"], container["image"], container["command"]) =
            (json!("a"), json!("lab.invalid/busybox:1"), json!(["sleep", "9999"]));
        (pod["containers"], pod["terminationGracePeriodSeconds"]) = (json!([container]), json!(1));
        let labels = json!({ "app": name });
        kubectl.apply(&json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": {
            "replicas": replicas, "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } } }));
        eventually("it has rolled out", || {
            kubectl.run(&format!("rollout status deployment/{name} --timeout=10s")).code == 0
        });
    };
    let (on_agents, cpu) = (json!({ "nodeSelector": { "tier": "web" } }), |share: f64| {
        let cores: f64 = kubectl.ok("get node w-1 -o jsonpath={.status.capacity.cpu}").parse().unwrap();
        json!({ "requests": { "cpu": format!("{}m", (cores * share * 1000.0) as u32) } })
    });
    let probe =
        json!({ "exec": { "command": ["true"] }, "initialDelaySeconds": 5, "periodSeconds": 2, "timeoutSeconds": 20 });
    deployment("web", 2, on_agents, json!({ "resources": cpu(0.55), "startupProbe": probe }));
    deployment("hook", 1, json!({ "nodeSelector": { "kubernetes.io/hostname": "w-1" } }), json!({}));
    kubectl.ok("expose deployment hook --port=443");
    kubectl.apply(&json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": { "name": "policy" },
        "webhooks": [{ "name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": { "service": { "namespace": "default", "name": "hook" } } }] }));

    let flags = "--reboot --only w-1,w-2";
    project
        .ok(&format!("plan {flags}"))
        .says("its replicas on w-1, w-2 may be missing together")
        .says("CPU, which no other node has free");
    project
        .run("what-if --lose w-1 --detailed-exitcode")
        .exits(2)
        .says("the webhook policy refuses")
        .says("1 of 2 replicas");
    project.ok(&format!("plan --simulate {flags}")).says("CPU, which no other node has free");

    project.append("[rollout]\nkeep_up = ['default/*']\n");
    project.run(&format!("apply --yes {flags}")).exits(1).says("names default/hook").never_says("start  ");
    let seen = during(&kubectl, &[1], "write", || {
        project.ok(&format!("apply --yes --allow-downtime {flags}")).says("default/web would have no ready replica");
    });
    assert_eq!(seen.fewest_pods, Some(1));
}
