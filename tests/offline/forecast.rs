//! What plans and `what-if` say of the workloads, on the simulator's pods.

use serde_json::{Value, json};

use crate::support::{Project, cluster};

/// Its pods have the label `app`. `spec` is added to theirs.
pub fn deployment(name: &str, replicas: u32, mut spec: Value) -> Value {
    let labels = json!({ "app": name });
    spec["containers"] = spec.get("containers").cloned().unwrap_or(json!([{ "name": "a", "image": "a" }]));
    let template = json!({ "metadata": { "labels": labels }, "spec": spec });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name },
            "spec": { "replicas": replicas, "selector": { "matchLabels": labels }, "template": template } })
}

fn budget(name: &str, app: &str, key: &str, amount: Value) -> Value {
    json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": name },
            "spec": { key: amount, "selector": { "matchLabels": { "app": app } } } })
}

fn on(nodes: &[&str]) -> Value {
    let term = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": nodes }] });
    json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } } } })
}

fn related(kind: &str, app: &str, mut spec: Value) -> Value {
    let term = json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": "kubernetes.io/hostname" });
    spec["affinity"][kind] = json!({ "requiredDuringSchedulingIgnoredDuringExecution": [term] });
    spec
}

fn with_volume(name: &str, mut spec: Value) -> Value {
    spec["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": name } }]);
    spec
}

/// The servers are tainted, and the file ends in `[rollout]`.
pub fn file(servers: usize, agents: usize, objects: &[Value]) -> String {
    let manifests: Vec<_> = objects.iter().map(Value::to_string).collect();
    let nodes = cluster(servers, agents).replace("[nodes]", "server.taints = ['server:NoSchedule']\n[nodes]");
    format!("{nodes}[stacks.apps]\nnamespace = 'shop'\ninline = '{}'\n[rollout]\n", manifests.join(" "))
}

/// Each as `NAME EFFECT LEAST`.
fn effects(applications: &Value) -> Vec<String> {
    let describe =
        |found: &Value| format!("{} {} {}", found["name"], found["effect"], found["least_ready"]).replace('"', "");
    applications.as_array().unwrap().iter().map(describe).collect()
}

fn forecast(project: &Project, flags: &str) -> Vec<String> {
    effects(&project.run(&format!("plan --format json {flags}")).json()["impact"]["applications"])
}

#[test]
fn a_drain_is_forecast_by_each_rule_of_the_scheduler() {
    let port = json!({ "containers": [{ "name": "a", "ports": [{ "containerPort": 80, "hostPort": 80 }] }] });
    let spread = json!({ "topologySpreadConstraints": [{ "maxSkew": 1, "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Ignore", "labelSelector": { "matchLabels": { "app": "a" } } }] });
    let agents = || on(&["w-1", "w-2"]);
    let spread =
        json!({ "affinity": agents()["affinity"], "topologySpreadConstraints": spread["topologySpreadConstraints"] });
    let one = |replicas, spec| vec![deployment("a", replicas, spec)];
    let budgeted = |replicas, spec, key, amount| vec![deployment("a", replicas, spec), budget("b", "a", key, amount)];
    for (objects, effect, words) in [
        (one(1, json!({})), "a down 0", "one replica, on w-1: down until a replacement is ready"),
        (one(4, json!({})), "a degraded 2", "2 of 4 replicas at the least"),
        (
            one(1, with_volume("a", json!({}))),
            "a down 0",
            "one replica, and its volume is on w-1: down until w-1 is back",
        ),
        (one(1, on(&["w-1"])), "a down 0", "selects no other node"),
        (one(1, on(&["w-1", "cp-1"])), "a down 0", "does not tolerate"),
        (one(2, port), "a degraded 1", "needs the host port 80/TCP"),
        (one(2, related("podAntiAffinity", "a", json!({}))), "a degraded 1", "anti-affinity"),
        (one(2, related("podAffinity", "a", json!({}))), "a down 0", "all its ready replicas are on w-1"),
        (one(2, spread), "a degraded 1", "would break its spread"),
        (one(2, json!({ "schedulerName": "other" })), "a unknown null", "the scheduler other"),
        (budgeted(4, json!({}), "maxUnavailable", json!("25%")), "a degraded 3", "3 of 4"),
        (
            budgeted(1, json!({}), "minAvailable", json!(1)),
            "a blocks 1",
            "the budget shop/b allows no further eviction",
        ),
        (budgeted(2, on(&["w-1"]), "maxUnavailable", json!(1)), "a blocks 1", "stops the drain of w-1"),
        (
            [budgeted(2, json!({}), "minAvailable", json!(1)), vec![budget("c", "a", "minAvailable", json!(1))]]
                .concat(),
            "a blocks 1",
            "several budgets",
        ),
    ] {
        let project = Project::applied(&file(1, 2, &objects));
        assert_eq!(forecast(&project, "--reboot --only w-1"), [effect], "{words}");
        project.ok("plan --reboot --only w-1").says("Applications").says(words);
    }
}

#[test]
fn a_rolling_reboot_is_forecast_with_the_pods_that_it_moves() {
    let slow = json!({ "containers": [{ "name": "a", "readinessProbe": { "initialDelaySeconds": 120 } }] });
    for (agents, objects, effect) in [
        (3, vec![deployment("a", 2, json!({}))], "a degraded 1"),
        // The first node's replica joins another, and both are evicted from there.
        (3, vec![deployment("a", 3, json!({}))], "a degraded 1"),
        (2, vec![deployment("a", 2, json!({}))], "a down 0"),
        // The replacement starts only as its node comes back, just when the next is drained.
        (2, vec![deployment("a", 2, related("podAntiAffinity", "a", json!({})))], "a down 0"),
        (3, vec![deployment("a", 2, slow)], "a down 0"),
        (2, vec![deployment("a", 2, json!({})), budget("b", "a", "minAvailable", json!(1))], "a degraded 1"),
    ] {
        assert_eq!(forecast(&Project::applied(&file(1, agents, &objects)), "--reboot"), [effect], "{objects:?}");
    }
}

#[test]
fn a_replacement_does_not_count_on_a_node_that_is_out_meanwhile() {
    let objects = [deployment("a", 1, on(&["w-1"])), deployment("b", 2, json!({}))];
    let project = Project::applied(&(file(1, 3, &objects) + "max_unavailable = 2\n"));
    project.ok("what-if --lose w-1").never_says("shop/b");
    project.ok("plan --reboot").says("shop/b  earlier drains may put all its replicas on w-3");
}

#[test]
fn a_taint_takes_a_daemon_off_its_last_node() {
    let mut daemon = deployment("a", 1, json!({}));
    daemon["kind"] = json!("DaemonSet");
    let project = Project::applied(&file(1, 2, &[daemon]));
    for (node, effects) in [("w-1", vec![]), ("w-2", vec!["a down 0"])] {
        project.edit(&format!("{node}.example.com\""), &format!("{node}.example.com\", taints = ['a:NoExecute']"));
        assert_eq!(forecast(&project, ""), effects);
    }
}

#[test]
fn only_what_takes_pods_down_is_forecast() {
    let objects = [deployment("db", 1, with_volume("data", on(&["w-1"]))), deployment("web", 1, on(&["w-2"]))];
    let text = file(1, 2, &objects);
    let project = Project::applied(&text);
    let impact = |project: &Project| project.plan().0["impact"].clone();
    assert_eq!((&impact(&project)["applications"], &impact(&project)["staying_up"]), (&json!([]), &Value::Null));

    project.remove("w-1");
    let lost = json!({ "namespace": "shop", "kind": "Deployment", "name": "db", "effect": "loses-data", "nodes": ["w-1"], "least_ready": 0,
        "reason": "the data of shop/data is only on w-1; no replica stays ready" });
    assert_eq!(impact(&project)["applications"], json!([lost]));
    project.edit("[nodes]", "k3s.debug = true\n[nodes]");
    project.ok("plan").says("1 other stays up.").says("loses 1 local volume");
    project.ok("plan --format markdown").says("**takes down 1 workload**").says("| **loses data** | `shop/db` |");

    project.set(&text.replace("w-2.example.com\"", "w-2.example.com\", taints = ['a=b:NoExecute']"));
    project.ok("plan").says("down  shop/web  one replica, and it selects no other node: down for good");
}

#[test]
fn a_new_node_takes_the_pods_of_one_that_leaves() {
    let project = Project::applied(&file(1, 1, &[deployment("a", 1, json!({}))]));
    project.edit("w-1", "w-2");
    project.ok("plan").says("one replica, on w-1: down until a replacement is ready");
    project.remove("w-2");
    project.ok("plan").says("down for good");
}

#[test]
fn nodes_that_hold_all_of_a_workload_are_not_out_together() {
    let pair = |name: &str, nodes| deployment(name, 2, related("podAntiAffinity", name, on(nodes)));
    let project = Project::applied(
        &(file(3, 4, &[pair("a", &["w-1", "w-2"]), pair("b", &["w-1", "w-3"])]) + "max_unavailable = 2\n"),
    );
    let plan = project.plan_with("--reboot");
    assert!(plan.orders("uncordon/w-1", "drain/w-2") && plan.orders("uncordon/w-1", "drain/w-3"));
    assert_eq!(plan.0["impact"]["agents_out_at_once"], 2);
    assert!(!plan.orders("uncordon/cp-1", "drain/w-1"));
    project.ok("apply --reboot --yes");

    let mut anywhere = related("podAntiAffinity", "a", on(&["cp-3", "w-1"]));
    anywhere["tolerations"] = json!([{ "key": "server", "operator": "Exists" }]);
    let project = Project::applied(&file(3, 1, &[deployment("a", 2, anywhere)]));
    let plan = project.plan_with("--reboot");
    assert!(plan.blocked().is_empty() && plan.orders("uncordon/cp-3", "drain/w-1"));
}

#[test]
fn keep_up_blocks_a_plan_that_takes_its_workloads_down() {
    let objects =
        [deployment("db", 1, on(&["w-1"])), deployment("web", 2, related("podAntiAffinity", "web", json!({})))];
    let project = Project::applied(&(file(1, 2, &objects) + "keep_up = [' Shop/* ', 'shpo/*']\n"));
    project
        .run("plan --reboot")
        .exits(1)
        .says("Blocked")
        .says("names shop/db")
        .says("has shpo/*, which names no workload");
    project.run("apply --reboot --yes").exits(1).says("--allow-downtime").never_says("start  ");
    // The gate waits for the replacement of `web`.
    assert_eq!(forecast(&project, "--reboot"), ["db down 0", "web degraded 1"]);
    project.ok("plan --reboot --allow-downtime --out saved");
    project.run("apply saved --reboot").exits(1).says("--allow-downtime").never_says("start  ");
    project.ok("apply saved --reboot --allow-downtime");

    project.commit();
    project.edit("' Shop/* ', ", "");
    project.review("").says("weakens a guard");
    project.edit("shpo/*", "shop");
    project.run("validate").exits(1).says("write NAMESPACE/NAME");
}

#[test]
fn a_saved_plan_is_refused_once_a_guarded_workload_would_fare_worse() {
    for (keep_up, code) in [("shop/web", 1), ("shop/other", 0)] {
        let text = file(1, 3, &[deployment("web", 3, json!({}))]) + &format!("keep_up = ['{keep_up}']\n");
        let project = Project::applied(&text);
        project.ok("plan --reboot --only w-1 --out saved").says("2 of 3 replicas");
        project.ok("sim set w-3 unreachable");
        let ran = project.run("apply saved --reboot --only w-1").exits(code);
        assert_eq!(
            ran.all().contains("shop/web would fare worse than was reviewed: degraded, 1 of 3"),
            code == 1,
            "{}",
            ran.all()
        );
    }
}

#[test]
fn what_if_finds_the_single_points_of_failure() {
    let objects = [deployment("db", 1, with_volume("data", on(&["w-1"]))), deployment("web", 2, on(&["w-2", "w-3"]))];
    let project = Project::simulated(&file(3, 3, &objects));
    project.run("what-if").exits(1).says("the cluster cannot be asked");
    for node in ["cp-1", "cp-2", "w-2", "w-3"] {
        project.edit(&format!("{node}.example.com\""), &format!("{node}.example.com\", zone = 'a'"));
    }
    project.apply();
    let lose = |nodes: &str, code| {
        project.run(&format!("what-if --detailed-exitcode --format json --lose {nodes}")).exits(code).json()
    };
    let scenario = &lose("W-2 --lose cp-3", 0)["scenarios"][0];
    assert_eq!(
        (&scenario["lost"], &scenario["quorum"], &scenario["endpoint"]),
        (&json!(["cp-3", "w-2"]), &json!(true), &json!(true))
    );
    assert_eq!(effects(&scenario["applications"]), ["web degraded 1"]);
    let scenario = &lose("zone=a", 2)["scenarios"][0];
    assert_eq!((&scenario["quorum"], effects(&scenario["applications"])), (&json!(false), vec!["web down 0".into()]));

    project
        .ok("what-if")
        .says("Single points of failure: w-1, the zone a.")
        .says("its volume is on w-1")
        .never_says("degraded");
    project.ok("what-if --format markdown").says("| **down** | `shop/db` |");
    assert_eq!(project.ok("what-if --format json").json()["scenarios"].as_array().unwrap().len(), 7);
    project.run("what-if --lose w-9").exits(1).says("no node w-9");
    project.run("what-if --lose zone=b").exits(1).says("no zone b; it has a");

    // A server that is down already has no vote to give.
    project.ok("sim set cp-1 stopped");
    assert_eq!(lose("cp-3", 2)["scenarios"][0]["quorum"], false);
    project.ok("sim set cp-1 healthy");
    for (endpoint, answers, code) in [("cp-3.example.com", json!(false), 2), ("api.example.com", Value::Null, 0)] {
        project.set(&file(3, 3, &objects).replace("[defaults]", &format!("endpoint = '{endpoint}'\n[defaults]")));
        assert_eq!(lose("cp-3", code)["scenarios"][0]["endpoint"], answers);
    }
}

#[test]
fn the_loss_of_cluster_dns_is_called_out() {
    let mut dns = deployment("coredns", 1, json!({}));
    (dns["metadata"]["namespace"], dns["spec"]["template"]["metadata"]["labels"]["k8s-app"]) =
        (json!("kube-system"), json!("kube-dns"));
    Project::applied(&file(1, 2, &[dns])).ok("plan --reboot").says("no pod can look up a name");
}
