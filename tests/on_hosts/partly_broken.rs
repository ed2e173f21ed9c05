//! Clusters in which a workload, a webhook or an API is out of order.

use serde_json::{Value, json};

use crate::lab::{Lab, address, eventually};
use crate::support::{Project, node};

#[test]
fn a_drain_evicts_once_what_comes_back_and_two_budgets_are_foreseen() {
    let lab = Lab::up(2);
    let project = lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "labels.tier = \"web\"")));
    project.edit("[artifacts]", "[rollout]\ndrain = \"always\"\ndrain_timeout = \"40s\"\n[artifacts]");
    project.apply();
    let kubectl = lab.kubectl(&project);
    kubectl.deploy(1, 0);
    kubectl.ok(r#"patch deploy web -p {"spec":{"template":{"spec":{"tolerations":[{"operator":"Exists"}]}}}}"#);
    let pods = || kubectl.ok("get pods -l app=web -o name");
    let first = pods();
    eventually("the pod is replaced", || pods().lines().count() == 1 && kubectl.ready_pods() == Some(1));

    project.edit("[nodes]", "agent.k3s.debug = true\n[nodes]");
    kubectl.ok("create pdb second --selector app=web --max-unavailable 1");
    let warnings = project.plan().0["warnings"].to_string();
    assert!(warnings.contains("default/second") && warnings.contains("default/web-budget"), "{warnings}");
    kubectl.ok("delete pdb second");
    assert!(!project.plan().0["warnings"].to_string().contains("default/web-budget"));

    let before = pods();
    project.apply();
    assert!(![first, before].contains(&pods()));
    let created = kubectl.ok("get events --field-selector reason=SuccessfulCreate -o name");
    assert_eq!(created.lines().count(), 3, "{created}");
}

fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) = (api_version.into(), kind.into(), name.into());
    rest
}

fn map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({ "data": { "value": value } }))
}

fn widget_definition() -> Value {
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let definition = json!({ "spec": { "group": "example.com", "scope": "Cluster", "names": { "kind": "Widget", "plural": "widgets" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }] } });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", definition)
}

fn write_stack(project: &Project, name: &str, objects: &[Value]) {
    project.write(&format!("{name}.json"), json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string());
}

fn stack_table(name: &str) -> String {
    format!("[stacks.{name}]\npath = \"{name}.json\"\ntimeout = \"20s\"\n")
}

/// It guards ConfigMaps and Widgets, and its Service does not exist.
fn dead_webhook(failure_policy: &str) -> Value {
    let rule = json!({ "apiGroups": ["", "example.com"], "apiVersions": ["*"], "operations": ["*"], "resources": ["configmaps", "widgets"] });
    let webhook = json!({
        "name": "guard.example.com", "failurePolicy": failure_policy, "rules": [rule], "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "clientConfig": { "service": { "namespace": "default", "name": "guard" } },
    });
    object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "guard",
        json!({ "webhooks": [webhook] }),
    )
}

#[test]
fn stacks_get_past_a_dead_webhook_and_name_what_holds_them() {
    let lab = Lab::up(1);
    let server = node("cp-1", &address(1), "");
    let project = lab.project(&(server + &stack_table("guard")));
    let widget = object("example.com/v1", "Widget", "first", json!({}));
    let guard = |policy, more: &[Value]| {
        write_stack(&project, "guard", &[&[dead_webhook(policy), widget_definition(), widget.clone()], more].concat());
    };
    guard("Ignore", &[]);
    project.apply();
    let kubectl = lab.kubectl(&project);
    let make_webhook_strict = || {
        kubectl.ok(r#"patch validatingwebhookconfiguration guard --type json -p [{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Fail"}]"#);
        eventually("the webhook guards", || kubectl.run("create configmap probe --dry-run=server").code == 1);
    };

    // Nothing new is made while the record cannot list it, and the edit that mends the webhook applies.
    make_webhook_strict();
    let account = object("v1", "ServiceAccount", "new", json!({}));
    guard("Fail", &[account.clone(), map("new", "x")]);
    assert!(project.plan().0["warnings"].to_string().contains("guard.example.com"));
    project.run("apply --yes").exits(1).says("guard.example.com");
    kubectl.run("get serviceaccount new").exits(1);
    guard("Ignore", &[account, map("new", "x")]);
    project.write(
        "guard.json",
        project.read("guard.json").replace(r#""type":"object""#, r#""type":"object","description":"new""#),
    );
    assert!(project.plan().orders("define-stack/guard", "apply-stack/guard"));
    project.apply();

    make_webhook_strict();
    project.edit(&stack_table("guard"), &stack_table("shop"));
    let namespace = object("v1", "Namespace", "shop", json!({}));
    write_stack(&project, "shop", &[namespace, map("plain", "x")]);
    project.ok("apply --yes --allow-destroy --only guard");
    kubectl.run("get crd widgets.example.com").exits(1);
    project.apply();

    let held = json!({ "metadata": { "namespace": "shop", "finalizers": ["example.com/held"] } });
    kubectl.apply(&object("v1", "ConfigMap", "held", held));
    write_stack(&project, "shop", &[map("plain", "x")]);
    project.run("apply --yes --allow-destroy").exits(1).says("example.com/held");
    kubectl.ok(r#"-n shop patch configmap held --type merge -p {"metadata":{"finalizers":null}}"#);
    project.edit("\"20s\"", "\"2m\"");
    project.apply();
}

#[test]
fn an_api_that_is_down_blocks_only_its_stacks_and_an_edit_mends_it() {
    let lab = Lab::up(1);
    let tables = ["api", "user", "other"].map(stack_table).concat();
    let project = lab.project(&(node("cp-1", &address(1), "") + &tables));
    // The API server serves the group itself, until its APIService names a Service that does not exist.
    let widget = |name| object("example.com/v1", "Widget", name, json!({}));
    let write_api = |service: Option<Value>| {
        let mut api = json!({
            "metadata": { "labels": { "kube-aggregator.kubernetes.io/automanaged": "false" } },
            "spec": { "group": "example.com", "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 100 },
        });
        service.into_iter().for_each(|service| api["spec"]["service"] = service);
        let api = object("apiregistration.k8s.io/v1", "APIService", "v1.example.com", api);
        write_stack(&project, "api", &[widget_definition(), api, widget("own")]);
    };
    write_api(None);
    write_stack(&project, "user", &[widget("first"), widget("second"), map("user", "x")]);
    write_stack(&project, "other", &[map("other", "x")]);
    project.apply();
    let kubectl = lab.kubectl(&project);

    write_api(Some(json!({ "namespace": "default", "name": "absent" })));
    project.ok("apply --yes");
    eventually("the API is down", || kubectl.run("get --raw /apis/example.com/v1").code == 1);
    write_stack(&project, "user", &[map("user", "x")]);
    write_stack(&project, "other", &[map("other", "z")]);
    let plan = project.plan();
    let blocked: Vec<_> =
        plan.0["blocked"].as_array().unwrap().iter().map(|blocked| blocked["stack"].clone()).collect();
    assert_eq!((plan.ids(), blocked), (vec!["apply-stack/other"], vec![json!("api"), json!("user")]));

    write_api(None);
    project.run("apply --yes").exits(1);
    assert_eq!(kubectl.ok("get configmap other -o jsonpath={.data.value}"), "z");
    eventually("the API is back", || kubectl.run("get --raw /apis/example.com/v1").code == 0);
    project.apply();
    let exists = |name| kubectl.run(&format!("get --raw /apis/example.com/v1/widgets/{name}")).code == 0;
    assert_eq!(["own", "first", "second"].map(exists), [true, false, false]);
}
