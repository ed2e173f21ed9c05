//! What a live plan shows of what people did by hand, and the changes that the API server refuses at first.

use serde_json::{Value, json};

use crate::lab::{Lab, address};
use crate::support::node;

fn deployment(edit: impl FnOnce(&mut Value)) -> String {
    let container = json!({ "name": "web", "image": "lab.invalid/busybox:1" });
    let template =
        json!({ "metadata": { "labels": { "app": "web", "tier": "a" } }, "spec": { "containers": [container] } });
    let spec = json!({ "replicas": 0, "selector": { "matchLabels": { "app": "web" } }, "template": template });
    let mut body =
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "web" }, "spec": spec });
    edit(&mut body["spec"]);
    body.to_string()
}

#[test]
fn what_was_done_by_hand_is_shown_and_refused_changes_have_a_way() {
    let lab = Lab::up(1);
    let mut project = lab.project(&(node("cp-1", &address(1), "") + "[stacks.a]\npath = 'web.json'\n"));
    project.write("web.json", deployment(|_| ()));
    project.apply();
    let kubectl = lab.kubectl(&project);
    let field = |path: &str| kubectl.ok(&format!("get deployment web -o jsonpath={{{path}}}"));

    kubectl.ok("delete deployment web");
    let plan = project.plan().0;
    assert_eq!((&plan["summary"]["add"], &plan["stacks"][0]["objects"][0]["drift"]), (&json!(0), &json!("deleted")));
    project.apply().says("Drift").says("it was deleted");

    kubectl.ok("set env deployment/web DEBUG=MARKER");
    lab.on(
        1,
        "mkdir -p /etc/systemd/system/k3s.service.d; echo '# MARKER' >/etc/systemd/system/k3s.service.d/mine.conf",
    );
    let plan = project
        .ok("plan --detailed-exitcode")
        .says("`spec.template.spec.containers[web].env[DEBUG]` added by kubectl-set");
    plan.says("k3s.service.d/mine.conf").never_says("MARKER");

    kubectl.ok("patch deployment web -p {\"spec\":{\"strategy\":{\"rollingUpdate\":{\"maxSurge\":3}}}}");
    project.write("web.json", deployment(|spec| spec["strategy"] = json!({ "type": "Recreate" })));
    project.apply().says("+     type: Recreate").says("-       maxSurge: 3");
    assert_eq!((field(".spec.strategy"), field("..env[0].name")), (r#"{"type":"Recreate"}"#.into(), "DEBUG".into()));
    project.write("web.json", deployment(|_| ()));
    project.apply();
    assert_eq!(field(".spec.strategy.type"), "RollingUpdate");

    let uid = field(".metadata.uid");
    project.write("web.json", deployment(|spec| spec["selector"]["matchLabels"]["tier"] = "a".into()));
    project.run("apply --yes --allow-destroy").exits(1).says("`allow_replace = true`").never_says("start  ");
    project.append("allow_replace = true\n");
    project.run("apply --yes").exits(1).says("made again, because `spec.selector`").says("--allow-destroy");
    assert_eq!(field(".metadata.uid"), uid);
    project.apply();
    assert_eq!(field(".spec.selector.matchLabels.tier"), "a");

    // A header is a secret, and goes to no other site.
    let (site, other) = (project.serve("127.0.0.1", "Private-Token: MARKER"), project.fresh_clone());
    let elsewhere = other.serve("127.0.0.1", "");
    project.write("site/private/a.yaml", "{ apiVersion: v1, kind: ConfigMap, metadata: { name: fetched } }");
    project.environment.insert("TOKEN".into(), "MARKER".into());
    let sum = project.shell("sha256sum site/private/a.yaml").stdout;
    let moved = format!("/private/moved?{}/a.yaml", elsewhere.url);
    project.append(&format!(
        "[stacks.b]\nurl = '{}{moved}'\nsha256 = '{}'\nheaders.Private-Token.env = 'TOKEN'\n",
        site.url,
        &sum[..64]
    ));
    project.run("plan").exits(1).says("redirected to another site");
    assert_eq!(other.read("site/log"), "");
    project.edit(&moved, "/private/a.yaml");
    project.apply().says("+ ConfigMap default/fetched").never_says("MARKER");
}
