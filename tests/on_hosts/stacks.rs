//! Stacks, charts and `watch`, on the real API server.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::lab::{Lab, address, eventually};
use crate::support::{Project, VERSION, node};

fn workload(replicas: u32) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{ name: web }}\nspec:\n  replicas: {replicas}\n  selector: {{ matchLabels: {{ app: web }} }}\n  \
         template:\n    metadata: {{ labels: {{ app: web }} }}\n    spec:\n      terminationGracePeriodSeconds: 0\n      \
         volumes: [{{ name: a, secret: {{ secretName: login, defaultMode: 0644 }} }}]\n      \
         containers: [{{ name: web, image: 'lab.invalid/busybox:1', command: [sleep, '9999'], resources: {{ requests: {{ cpu: 0.01 }} }} }}]\n"
    )
}

fn object(kind: &str, name: &str, mut more: Value) -> String {
    (more["apiVersion"], more["kind"], more["metadata"]) =
        (more["apiVersion"].as_str().unwrap_or("v1").into(), kind.into(), json!({ "name": name }));
    more.to_string()
}

/// Its description makes it larger than an annotation may be.
fn definition() -> String {
    let schema = json!({ "openAPIV3Schema": { "type": "object", "description": "long ".repeat(60_000), "x-kubernetes-preserve-unknown-fields": true } });
    let versions = [("v1", true), ("v2", false)]
        .map(|(name, storage)| json!({ "name": name, "served": true, "storage": storage, "schema": schema }));
    let spec = json!({ "group": "example.com", "scope": "Cluster", "names": { "kind": "Widget", "plural": "widgets" }, "versions": versions });
    object(
        "CustomResourceDefinition",
        "widgets.example.com",
        json!({ "apiVersion": "apiextensions.k8s.io/v1", "spec": spec }),
    )
}

fn shop(lab: &Lab) -> Project {
    let tables = "[stacks.shop]\npath = \"shop\"\nnamespace = \"shop\"\nwait = true\n";
    let project = lab.project(&(node("cp-1", &address(1), "") + tables));
    project
        .write("shop/a-widget.json", object("Widget", "first", json!({ "apiVersion": "example.com/v1", "size": 1 })));
    project.write("shop/b-web.yaml", workload(1).replace('\n', "\r\n"));
    project
        .write("shop/login.json", object("Secret", "login", json!({ "stringData": { "a": "MARKER", "b": "MARKER" } })));
    project.write("shop/settings.json", object("ConfigMap", "settings", json!({ "data": { "colour": "red" } })));
    project.write("shop/y-definition.json", definition());
    project.write("shop/z-namespace.json", object("Namespace", "shop", json!({})));
    project
}

#[test]
fn one_apply_goes_from_a_bare_host_to_a_workload_that_is_then_edited_moved_and_deleted() {
    let lab = Lab::up(1);
    let mut project = shop(&lab);
    project.apply().says("Plan: 7 to add");
    let kubectl = lab.kubectl(&project);
    assert_eq!(kubectl.ready_pods_at("-n shop"), Some(1));
    assert_eq!(kubectl.ok("-n shop get deploy web -o jsonpath={..defaultMode}"), "420");
    let uid = |what: &str| kubectl.ok(&format!("-n shop get {what} -o jsonpath={{.metadata.uid}}"));

    // An edit, and a change of API version.
    let widget = uid("widget first");
    project
        .write("shop/a-widget.json", object("Widget", "first", json!({ "apiVersion": "example.com/v2", "size": 2 })));
    project.write("shop/login.json", object("Secret", "login", json!({ "stringData": { "a": "MARKER-2" } })));
    project
        .ok("plan --out saved")
        .says("+ size: 2")
        .says("-   b: (hidden)")
        .says("2 to change, 0 to remove")
        .never_says("TUFSS0VS");
    project.ok("apply saved");
    assert!(!(project.all_files(".clusterplan") + &project.read("saved")).contains("TUFSS0VS"));
    assert_eq!(
        (uid("widget first"), kubectl.ok("-n shop get secret login -o jsonpath={.data.b}")),
        (widget, String::new())
    );

    // What a person changes is drift, and what an autoscaler does is not.
    kubectl.ok("-n shop patch configmap settings -p {\"data\":{\"colour\":\"blue\",\"theirs\":\"x\"}}");
    kubectl.ok("-n shop patch deploy web --subresource=scale --field-manager=autoscaler --type=merge -p {\"spec\":{\"replicas\":2}}");
    project.write("shop/b-web.yaml", workload(1).replace("{ name: web }", "{ name: web, labels: { new: label } }"));
    project.apply().says("was changed in the cluster").says("-   colour: blue").says("`spec.replicas` to autoscaler");
    assert_eq!(kubectl.ok("-n shop get configmap settings -o jsonpath={.data}"), r#"{"colour":"red","theirs":"x"}"#);
    assert_eq!(kubectl.ok("-n shop get deploy web -o jsonpath={.spec.replicas}"), "2");

    let web = project.read("shop/b-web.yaml");
    for (broken, words) in [
        (web.replace("app: web", "app: new"), "cannot change `spec.selector`"),
        (web.replace("replicas", "replica"), "is refused"),
    ] {
        project.write("shop/b-web.yaml", broken);
        project.run("apply --yes").exits(1).says(words).never_says("start  ");
    }
    project.write("shop/b-web.yaml", web);

    // A field that another tool only shares is still ours to edit, and a Job that deletes itself runs once.
    kubectl.apply_as("terraform", &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings", "namespace": "shop" }, "data": { "colour": "red" } }));
    project.write("shop/settings.json", object("ConfigMap", "settings", json!({ "data": { "colour": "green" } })));
    let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "a", "image": "lab.invalid/busybox:1", "command": ["true"] }] });
    project.write(
        "shop/job.json",
        object(
            "Job",
            "once",
            json!({ "apiVersion": "batch/v1", "spec": { "ttlSecondsAfterFinished": 0, "template": { "spec": pod } } }),
        ),
    );
    project.ok("apply --yes").says("+   colour: green");
    eventually("the Job is gone", || kubectl.run("-n shop get job once").code == 1);
    project.ok("plan --detailed-exitcode");

    // An object that owns a volume claim takes it along.
    let owner = json!([{ "apiVersion": "v1", "kind": "Secret", "name": "login", "uid": uid("secret login") }]);
    kubectl.apply(&json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "data", "namespace": "shop", "ownerReferences": owner },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } } }));
    project.shell("mv shop/login.json .").exits(0);
    project.run("apply --yes").exits(1).says("deletes 1 object with data");
    project.shell("mv login.json shop").exits(0);

    // A move to a stack that is built, one from a URL, and a prune that spares a copied label.
    kubectl.ok("-n shop create configmap foreign");
    kubectl.ok("-n shop label configmap foreign clusterplan/stack=shop");
    let settings = uid("configmap settings");
    project.shell("mkdir built; mv shop/settings.json built; rm shop/a-widget.json").exits(0);
    project.write("built/kustomization.yaml", "namespace: shop\nresources: [settings.json]\n");
    project.append("[stacks.built]\npath = \"built\"\n");
    project.write("built/Kustomization", "a second one");
    project.run("apply --yes").exits(1).says("built: built: ").says("nothing is deleted while");
    project.shell("rm built/Kustomization").exits(0);
    let tools = lab.kubectl_folder();
    project.environment.insert("PATH".into(), format!("{}:/usr/bin:/bin", tools.display()));
    project.apply().says("moves from shop").says("- Widget.example.com first");
    assert_eq!(uid("configmap settings"), settings);
    kubectl.run("get widget first").exits(1);
    kubectl.ok("-n shop get configmap foreign");

    project.write("www/a.json", object("ConfigMap", "fetched", json!({})));
    let mut server = project
        .program("python3")
        .args(["-m", "http.server", "8001", "-b", "127.0.0.1", "-d", "www"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    project
        .append(&format!("[stacks.remote]\nurl = \"http://127.0.0.1:8001/a.json\"\nsha256 = \"{}\"\n", "0".repeat(64)));
    eventually("the sum is found wrong", || project.run("plan").all().contains("its SHA-256 is"));
    project.edit(&"0".repeat(64), &project.shell("sha256sum www/a.json").stdout[..64]);
    project.apply().says("+ ConfigMap default/fetched");
    server.kill().unwrap();
    server.wait().unwrap();

    project.set(project.read("cluster.toml").split("[stacks").next().unwrap());
    project.fresh_clone().run("apply --yes").exits(1).says("deletes 3 objects with data");
    project.fresh_clone().apply();
    kubectl.run("get namespace shop").exits(1);
    assert!(!kubectl.ok("get configmaps -A").contains("clusterplan-stack"));
}

#[test]
fn a_chart_survives_a_failed_upgrade_and_one_of_two_watchers_acts() {
    let lab = Lab::up(1);
    let chart = "[charts.hello]\nrepo = \"http://10.77.0.1:8000/charts\"\nversion = \"1.0.0\"\nnamespace = \"greet\"\n\
                 values = { greeting = \"hey\" }\nsecret_values.password = { env = \"PASSWORD\" }\n[charts.traefik]\nvalues.a = 1\n";
    let mut project = lab.project(&(node("cp-1", &address(1), "") + chart));
    project.environment.insert("PASSWORD".into(), "MARKER".into());
    project.apply().never_says("MARKER");
    let kubectl = lab.kubectl(&project);
    // The controller has written the timeout back in its own spelling.
    assert_eq!(kubectl.ok("-n kube-system get helmchart hello -o jsonpath={.spec.timeout}"), "5m0s");
    project.ok("plan --detailed-exitcode").never_says("timeout");
    let data = || {
        kubectl.ok("-n greet get configmap hello-hello -o jsonpath={.data.version}/{.data.greeting}/{.data.password}")
    };
    assert_eq!(data(), "1.0.0/hey/MARKER");
    assert_eq!(kubectl.ok("-n kube-system get helmchartconfig traefik -o jsonpath={.spec.failurePolicy}"), "abort");

    project.edit("greeting = \"hey\"", "greeting = \"hey\", broken = true");
    project.run("apply --yes").exits(1).says("nothing was uninstalled").says("\"hello-broken\" is invalid");
    assert_eq!(data(), "1.0.0/hey/MARKER");
    project.run("plan --detailed-exitcode").exits(2).says("finish the last apply");
    project.edit(", broken = true", "");
    project.edit("1.0.0", "1.1.0");
    project.apply().says("+   version: 1.1.0");
    assert_eq!(data(), "1.1.0/hey/MARKER");

    // A failure whose cause is outside the chart is tried again with the same file.
    let fails_and_is_retried = |former: &str, greeting: &str| {
        kubectl.ok("-n greet patch configmap hello-hello -p {\"immutable\":true}");
        project.edit(&format!("greeting = {former:?}"), &format!("greeting = {greeting:?}"));
        project.run("apply --yes").exits(1).says("nothing was uninstalled").says("immutable");
        kubectl.ok("-n greet delete configmap hello-hello");
        project.apply();
        assert_eq!(data(), format!("1.1.0/{greeting}/MARKER"));
    };
    fails_and_is_retried("hey", "ho");
    // This release's controller suspends no Job, and takes a Job's end for success.
    project.edit(VERSION, "v1.34.3+k3s2");
    project.apply();
    eventually("the new controller's Job is done", || {
        let job = kubectl.run("-n kube-system get job helm-install-hello -o yaml").stdout;
        job.contains("type: Complete") && !job.contains("CONFIG_HASH")
    });
    fails_and_is_retried("ho", "hu");

    project.set(project.read("cluster.toml").split("[charts").next().unwrap());
    project.run("apply --yes").exits(1).says("--allow-destroy");
    project.apply();
    kubectl.run("-n greet get configmap hello-hello").exits(1);

    project.append("[stacks.note]\ninline = '{ apiVersion: v1, kind: ConfigMap, metadata: { name: note }, data: { by: nobody } }'\n");
    let watch = |project: &Project, port: u16| {
        let log = std::fs::File::create(project.path("log")).unwrap();
        let arguments = format!("watch --interval 2s --health 127.0.0.1:{port}");
        project.command(&arguments).stdout(Stdio::null()).stderr(log).spawn().unwrap()
    };
    let health = |port: u16| project.shell(&format!("curl -s http://127.0.0.1:{port}/healthz")).stdout;
    let note = || kubectl.run("get configmap note -o jsonpath={.data.by}").stdout;
    let mut first = watch(&project, 8081);
    eventually("the first leads and acts", || health(8081).contains("\"leader\":true") && note() == "nobody");
    let other = project.fresh_clone();
    other.edit("nobody", "second");
    let mut second = watch(&other, 8082);
    eventually("the second follows", || other.read("log").contains("following `watch`"));
    project.edit("nobody", "first");
    eventually("the edit is applied", || note() == "first");
    kubectl.ok("delete configmap note");
    eventually("the drift is mended", || note() == "first");
    assert!(!other.read("log").contains("start  "));

    first.kill().unwrap();
    first.wait().unwrap();
    eventually("the second takes over", || note() == "second");

    // It resigns even if the signal comes in the middle of a renewal, which a stalled sshd draws out.
    let signal_sshd =
        |name| lab.on(1, &format!("kill -{name} $(grep -ls ^sshd /proc/[0-9]*/comm | cut -d/ -f3) || true"));
    eventually("its apply is over", || other.read("log").contains("done "));
    signal_sshd("STOP");
    std::thread::sleep(std::time::Duration::from_secs(4));
    other.shell(&format!("kill {}", second.id())).exits(0);
    signal_sshd("CONT");
    assert_eq!(second.wait().unwrap().code(), Some(0));
    assert_eq!(kubectl.ok("-n kube-system get lease clusterplan-watch -o jsonpath={.spec.holderIdentity}"), "");
}
