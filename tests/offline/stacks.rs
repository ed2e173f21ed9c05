//! Stacks and charts, without a cluster.

use serde_json::json;

use crate::support::{Project, cluster};

fn map(name: &str, value: &str) -> String {
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{ name: {name} }}\ndata: {{ value: {value} }}\n")
}

const NAMESPACE: &str = "---\n{ apiVersion: v1, kind: Namespace, metadata: { name: shop } }\n";

fn with(tables: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::simulated(&(cluster(1, 1) + tables));
    files.iter().for_each(|(name, text)| project.write(name, text));
    project
}

fn two_stacks() -> Project {
    let tables = "[stacks.a]\npath = \"a\"\nallow_empty = true\n[stacks.b]\npath = \"b.yaml\"\nnamespace = \"shop\"\nwait = true\n";
    with(
        tables,
        &[
            ("a/ns.yml", NAMESPACE),
            ("a/deep/one.yaml", &map("one", "x")),
            ("a/README.md", "{"),
            ("b.yaml", &map("two", "x")),
        ],
    )
}

#[test]
fn definitions_go_first_across_stacks_and_deletions_last() {
    let project = two_stacks();
    let plan = project.plan();
    assert_eq!(plan.0["summary"]["add"], 5);
    assert!(plan.orders("init-server/cp-1", "define-stack/a") && plan.orders("define-stack/a", "apply-stack/b"));
    assert!(!plan.orders("apply-stack/a", "apply-stack/b") && plan.orders("join-agent/w-1", "await-stack/b"));
    project.run("plan --only b").exits(1).says("has no cluster to go to");
    project.apply();

    project.shell("rm a/deep/one.yaml").exits(0);
    project.write("b.yaml", map("two", "z"));
    assert!(project.plan().orders("await-stack/b", "prune-stack/a"));
    assert_eq!(project.plan_with("--only b").ids(), ["apply-stack/b", "await-stack/b"]);
    project.ok("apply --yes").says("- ConfigMap default/one").says("+   value: z");
}

#[test]
fn a_slip_in_a_manifest_prunes_nothing() {
    let list = "kind: List\napiVersion: v1\nitems:\n- { apiVersion: v1, kind: ConfigMap, metadata: { name: one } }\n";
    let project = with("[stacks.a]\npath = \"a.yaml\"\n", &[("a.yaml", list)]);
    project.apply();
    let utf16 = list.chars().flat_map(|c| [c, '\0']).collect();
    for (slip, words) in
        [(list.replace("- ", "  "), "not a list"), (list.replace("one", "“one”"), "curly quotes"), (utf16, "UTF-16")]
    {
        project.write("a.yaml", slip);
        project.run("apply --yes").exits(1).says(words);
    }
}

#[test]
fn what_moves_or_is_still_needed_is_never_pruned() {
    let project = two_stacks();
    project.apply();
    project.write("a/ns.yml", "# nothing\n");
    project.run("apply --yes --allow-destroy").exits(1).says("that would delete ConfigMap shop/two too");

    project.write("b.yaml", map("two", "x") + NAMESPACE);
    project.ok("apply --yes --only a").says("No changes").never_says("- Namespace");
    project.ok("apply --yes").says("moves from a").says("0 to remove");

    project.edit("[stacks.b]\npath = \"b.yaml\"\nnamespace = \"shop\"\nwait = true\n", "");
    assert_eq!(project.plan().0["impact"]["destroyed"], 1);
    project.ok("plan --format markdown").says("**destroys 1 object**").says("`Namespace shop` is deleted");
    project.run("apply --yes").exits(1).says("deletes 1 object with data");
    project.apply();
}

#[test]
fn a_missing_folder_or_a_broken_file_stops_everything_and_quotes_nothing() {
    let project = two_stacks();
    project.apply();
    for (text, words) in [
        ("password: \"MARKER\n", "a/bad.yaml"),
        ("kind: Secret\napiVersion: v1\nmetadata: { generateName: x }\n", "needs a `metadata.name`"),
        ("- MARKER\n", "document 1: it lacks `apiVersion`"),
        (&map("one", "again"), "ConfigMap default/one is in a, and again in a"),
        (
            &format!("a: &a [x, x]\n{}", (0..40).map(|n| format!("k{n}: &a [*a, *a, *a]\n")).collect::<String>()),
            "a/bad.yaml",
        ),
    ] {
        project.write("a/bad.yaml", text);
        project.run("apply --yes --allow-destroy").exits(1).says(words).never_says("MARKER");
    }
    project.shell("mv a elsewhere").exits(0);
    project.run("apply --yes --allow-destroy").exits(1).says("cannot read a");
}

#[test]
fn manifests_load_in_any_form_that_kubectl_takes() {
    let clean = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a" }, "spec": { "mode": 420, "on": true, "x": { "k": "1" }, "z": { "k": "1" } } });
    let project = with("[stacks.a]\npath = \"a.yaml\"\n", &[("a.yaml", &clean.to_string())]);
    project.apply();
    let yaml = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  creationTimestamp: null\nspec:\n  mode: 0644\n  \"on\": yes\n  x: &x { k: \"1\" }\n  z: { <<: *x }\nstatus: {}\n";
    for text in [
        format!("\u{feff}---\n# only a comment\n---\n---\n{yaml}...\n").replace('\n', "\r\n"),
        json!({ "apiVersion": "v1", "kind": "List", "items": [clean] }).to_string(),
        format!("{}\n{clean:#}", json!({ "apiVersion": "v1", "kind": "PodList", "items": [] })),
    ] {
        project.write("a.yaml", &text);
        project.ok("plan --detailed-exitcode");
    }
}

#[test]
fn a_bootstrap_stack_is_created_once_and_never_deleted() {
    let project = with("[stacks.flux]\npath = \"a.yaml\"\nbootstrap = true\n", &[("a.yaml", &map("one", "x"))]);
    project.apply();
    project.write("a.yaml", map("other", "z"));
    project.ok("plan --detailed-exitcode");
    project.set(&cluster(1, 1));
    project.ok("apply --yes").says("leave its objects").says("0 to remove");
}

#[test]
fn a_folder_of_folders_is_a_stack_each_and_dependencies_are_checked() {
    let tables =
        "[stacks.apps]\npath = \"apps\"\nsplit = true\n[stacks.last]\ninline = \"\"\ndepends_on = [\"apps\"]\n";
    let project = with(tables, &[("apps/Web_1/a.yaml", &map("one", "x")), ("apps/db/a.yaml", &map("two", "x"))]);
    assert!(project.plan().orders("apply-stack/apps-web-1", "apply-stack/last"));
    project.edit("split = true", "split = true\ndepends_on = [\"last\"]");
    project.run("validate").exits(1).says("depends on itself");
    project.edit("[\"last\"]", "[\"lats\"]");
    project.run("validate").exits(1).says("did you mean `last`");
}

#[test]
fn a_review_shows_objects_values_and_inputs_but_no_secret() {
    let tables = "[stacks.a]\npath = \"a\"\n[stacks.k]\npath = \"overlay\"\n[charts.db]\nrepo = \"https://charts.example.com\"\n\
                  version = \"1.0.0\"\nvalues_files = [\"values.yaml\"]\nvalues = { cpu = 0.5, url = \"postgres://me:MARKER@db\" }\n";
    let secret =
        |value| format!("{{ apiVersion: v1, kind: Secret, metadata: {{ name: s }}, stringData: {{ a: {value} }} }}");
    let hosts: String = (0..20).map(|number| format!("  - host-{number}\n")).collect();
    let project = with(
        tables,
        &[
            ("a/s.yaml", &secret("MARKER")),
            ("values.yaml", &format!("hosts:\n{hosts}replicas: 1\ncpu: 9\n")),
            ("overlay/kustomization.yaml", "resources: [../base]"),
            ("base/kustomization.yaml", "resources: [one.yaml]"),
            ("base/one.yaml", &map("one", "x")),
        ],
    );
    project.commit();
    project.ok("plan --against HEAD --detailed-exitcode");
    project.apply().says("failurePolicy: abort").says("cpu: 0.5").never_says("MARKER");

    project.write("a/s.yaml", secret("MARKER-2"));
    project.write("values.yaml", format!("hosts:\n{hosts}replicas: 2\n"));
    project.write("base/one.yaml", map("one", "z"));
    project.edit("1.0.0", "1.1.0");
    for format in ["text", "json", "markdown"] {
        let ran = project.ok(&format!("plan --against HEAD --format {format}"));
        ran.says("a: (hidden)")
            .says("replicas: 2")
            .says("version: 1.1.0")
            .says("base/one.yaml")
            .never_says("host-3")
            .never_says("MARKER");
    }
    project.ok("plan --out saved");
    let stored = project.all_files(".clusterplan") + &project.read("saved");
    assert!(!stored.contains("MARKER") && !stored.contains("TUFSS0VS"));
    project.write("a/s.yaml", secret("MARKER-3"));
    project.run("apply saved").exits(1).says("has changed");
    project.write("a/s.yaml", secret("MARKER-2"));
    project.ok("apply saved");

    project.edit("\"1.1.0\"", "\"^1.1\"");
    project.run("validate").exits(1).says("exact version");
}

#[test]
fn watch_applies_edits_refuses_to_destroy_and_stops_on_sigterm() {
    let project = two_stacks();
    let script = "until_log() { n=0; until grep -q \"$1\" log; do sleep 0.1; [ $((n += 1)) -lt 1200 ] || { kill $pid; cat log; exit 9; }; done; }
        \"$CLUSTERPLAN\" watch --simulate >log 2>&1 & pid=$!
        until_log 'done   await-stack/b'; until_log Done
        sed -i s/x/z/ b.yaml; until_log 'value: z'
        sed -i 's/name: two/name: two, namespace: default/' b.yaml; : >a/ns.yml; until_log 'add --allow-destroy'; until_log 'trying again in 5 s'
        kill $pid; wait $pid; cat log";
    project.shell(script).exits(0).says("stopped").never_says("start  prune");
}

#[test]
fn what_holds_data_needs_consent() {
    for object in [
        "apiVersion: v1, kind: PersistentVolumeClaim",
        "apiVersion: v1, kind: PersistentVolume",
        "apiVersion: v1, kind: Namespace",
        "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition",
        "apiVersion: helm.cattle.io/v1, kind: HelmChart",
        "apiVersion: apps/v1, kind: StatefulSet, spec: { persistentVolumeClaimRetentionPolicy: { whenDeleted: Delete } }",
    ] {
        let manifest = format!("{{ {object}, metadata: {{ name: db }} }}");
        let project = with("[stacks.a]\npath = \"a.yaml\"\nallow_empty = true\n", &[("a.yaml", &manifest)]);
        project.apply();
        project.write("a.yaml", "");
        let plan = project.plan();
        assert_eq!(plan.ids(), ["prune-stack/a"]);
        assert_eq!(plan.0["operations"][0]["disruption"], "destroy", "{object}");
        project.run("apply --yes").exits(1).says("deletes 1 object with data");
    }
}

#[test]
fn an_object_whose_move_is_abandoned_is_pruned_by_its_first_stack() {
    let project = two_stacks();
    project.apply();
    project.write("a/deep/one.yaml", "");
    project.write("b.yaml", map("two", "x") + &map("one, namespace: default", "x"));
    project.ok("apply --yes --only a").never_says("- ConfigMap");
    project.write("b.yaml", map("two", "x"));
    project.ok("apply --yes").says("- ConfigMap default/one");
}

#[test]
fn an_emptied_stack_is_pruned_only_where_the_file_allows_it() {
    let manifests = "{ apiVersion: v1, kind: Secret, metadata: { name: login } }\n---\n\
                     { apiVersion: apps/v1, kind: StatefulSet, metadata: { name: db } }\n---\n\
                     { apiVersion: batch/v1, kind: Job, metadata: { name: once }, spec: { ttlSecondsAfterFinished: 0 } }\n";
    let empty_list = "echo '{ apiVersion: v1, kind: List, items: [] }' >a/all.yaml";
    for emptying in [": >a/all.yaml", "rm a/all.yaml", "mv a/all.yaml a/all.yaml.orig", empty_list] {
        let project = with("[stacks.a]\npath = \"a\"\n", &[("a/all.yaml", manifests), ("a/README.md", "")]);
        project.apply();
        project.commit();
        project.shell(emptying).exits(0);
        for plan in [project.plan(), project.plan_with("--against HEAD")] {
            assert_eq!((plan.ids(), &plan.0["blocked"][0]["stack"]), (vec![], &json!("a")), "{emptying}");
        }
        project.append("allow_empty = true\n");
        assert_eq!(project.plan().0["summary"]["remove"], 3);

        project.set(&cluster(1, 1));
        let warnings = project.plan().0["warnings"].to_string();
        assert!(warnings.contains("Secret default/login") && warnings.contains("StatefulSet.apps default/db"));
        project.ok("apply --yes");
    }
}
