//! A comment shows what is added, and puts first what grants power.

use serde_json::json;

use crate::support::{Project, cluster, on_kubeadm, on_talos};

fn with_stack(manifests: &str) -> Project {
    let project = Project::simulated(&(cluster(1, 0) + "[stacks.a]\npath = 'a.yaml'\n"));
    project.write("a.yaml", manifests);
    project.commit();
    project
}

fn deployment(pod: &serde_json::Value) -> String {
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "web" }, "spec": { "template": { "spec": pod } } }).to_string()
}

#[test]
fn what_grants_power_stands_above_the_fold() {
    let rbac = "apiVersion: rbac.authorization.k8s.io/v1, metadata: { name: ci }";
    let before = deployment(&json!({ "hostPID": true, "containers": [{ "name": "web", "image": "web:1" }] }));
    let container = json!({ "name": "web", "image": "web:2", "securityContext": { "privileged": true } });
    let after = deployment(
        &json!({ "hostPID": true, "containers": [container], "volumes": [{ "hostPath": { "path": "/etc" } }] }),
    );
    let project = with_stack(&before);
    project.write("a.yaml", format!(
        "{after}\n---\n{{ {rbac}, kind: ClusterRoleBinding, roleRef: {{ kind: ClusterRole, name: cluster-admin }}, subjects: [{{ kind: Group, name: ci }}] }}\n\
         ---\n{{ {rbac}, kind: ClusterRole, rules: [{{ apiGroups: [''], resources: [secrets], verbs: [list] }}] }}\n\
         ---\n{{ apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {{ name: a }}, webhooks: [{{ name: sidecar, rules: [{{ resources: [pods] }}] }}] }}\n"
    ));
    let comment = project.review("--format markdown").exits(0).says("**grants power**").stdout.replace('`', "");
    let (above, folded) = comment.split_once("<details>").unwrap();
    for words in [
        "gives cluster-admin to Group ci",
        "runs privileged",
        "host path /etc",
        "webhook sidecar change pods",
        "reading every Secret",
        "web:2 in place of web:1",
    ] {
        assert!(above.contains(words), "{words} in {above}");
    }
    assert!(!above.contains("processes"), "a power that it had is no news");
    assert!(folded.contains("+ roleRef:"), "{folded}");
}

#[test]
fn a_new_node_shows_its_settings_once_for_all_that_are_alike() {
    let project = with_stack("");
    project.append("[pools.gpu]\nrole = 'agent'\nhosts = ['a', 'b']\ntaints = ['gpu:NoSchedule']\nkubelet.maxPods = 7\nk3s.snapshotter = 'native'\nfiles.'/etc/motd'.content = 'hello'\n");
    let plan = project
        .review("")
        .exits(0)
        .says("gpu:NoSchedule")
        .says("snapshotter: native")
        .says("+ hello")
        .says("the same on 2 agents");
    assert_eq!(plan.stdout.matches("maxPods: 7").count(), 1);
}

#[test]
fn a_diff_that_is_cut_still_names_the_entry_of_its_list() {
    let container = |name: &str, level: &str| json!({ "name": name, "args": (0..300).map(|number| format!("--{level}-{number}")).collect::<Vec<_>>() });
    let project = with_stack(&deployment(&json!({ "containers": [container("web", "a"), container("sidecar", "b")] })));
    project.write("a.yaml", deployment(&json!({ "containers": [container("web", "a"), container("sidecar", "c")] })));
    project.review("--format markdown --max-bytes 3000").says("was cut").says("name: sidecar").never_says("name: web");
}

#[test]
fn removing_a_stack_whose_objects_are_unknown_does_not_claim_that_nothing_is_wiped() {
    for source in ["path = 'app'".to_owned(), format!("url = 'https://example.com/a'\nsha256 = '{}'", "0".repeat(64))] {
        let project = Project::new(&format!("{}[stacks.a]\n{source}\n", cluster(1, 0)));
        project.write("app/kustomization.yaml", "resources: []");
        project.commit();
        project.set(&cluster(1, 0));
        project.review("").exits(0).says("not known whether data is deleted from a").never_says("Nothing is wiped");
    }
}

#[test]
fn a_chart_that_moves_to_another_namespace_is_a_reinstall_on_every_distribution() {
    for nodes in [cluster(1, 0), on_kubeadm(&cluster(1, 0))] {
        let project = Project::applied(
            &(nodes + "[charts.db]\nrepo = 'https://example.com'\nversion = '1.0.0'\nnamespace = 'old'\n"),
        );
        project.commit();
        project.edit("'old'", "'new'");
        project.review("--format markdown").exits(0).says("is a reinstall").says("**destroys 1 object**");
        assert!(project.plan().orders("replace-objects/db", "apply-stack/db"));
        project.run("apply --yes").exits(1).says("--allow-destroy");
        project.apply();
    }
}

#[test]
fn cilium_is_a_chart_of_its_own_where_no_controller_runs() {
    for (nodes, is_talos) in [(on_kubeadm(&cluster(1, 0)), false), (on_talos(&cluster(1, 0)), true)] {
        let project = Project::simulated(
            &(nodes
                + "[network]\ncni = 'cilium'\ncilium_version = '1.18.0'\n[charts.cilium]\nvalues.hubble.enabled = false\n"),
        );
        let ran = project.apply().says("chart cilium").says("version: 1.18.0").says("mode: kubernetes").says("hubble:");
        assert_eq!(ran.stdout.contains("cleanCiliumState"), is_talos);
        project.append("repo = 'https://example.com'\nversion = '1.0.0'\n");
        project.run("validate").exits(1).says("both `network.cni` and this chart");
    }
}

#[test]
fn a_static_pods_power_stands_above_the_fold_while_the_pod_changes() {
    let pod = "static_pods.probe = { apiVersion = 'v1', kind = 'Pod', metadata.name = 'probe', \
               spec = { hostPID = true, containers = [{ name = 'a', image = 'a' }] } }\n[nodes]";
    for file in [cluster(1, 0), on_talos(&cluster(1, 0))] {
        let project = Project::new(&file);
        project.commit();
        project.edit("[nodes]", pod);
        project.review("--format markdown").exits(0).says("**grants power**").says("sees the host's processes");
        project.commit();
        project.edit("[nodes]", "kubelet.maxPods = 50\n[nodes]");
        project.review("--format markdown").exits(0).says("maxPods").never_says("grants power");
    }
}

#[test]
fn a_stack_that_is_not_built_and_changes_its_namespace_may_lose_data() {
    let project = Project::new(&(cluster(1, 0) + "[stacks.k]\npath = 'k'\n"));
    project.write("k/kustomization.yaml", "resources: []");
    project.commit();
    project.append("namespace = 'shop'\n");
    project.review("--detailed-exitcode").exits(2).says("namespace: shop").never_says("Nothing is wiped");
}

#[test]
fn an_edit_is_shown_although_another_namespace_keeps_the_former_manifest() {
    let stacks = ["a", "b"].map(|name| format!("[stacks.{name}]\npath = '{name}.yaml'\nnamespace = '{name}'\n"));
    let project = Project::new(&(cluster(1, 0) + &stacks.concat()));
    ["a.yaml", "b.yaml"].iter().for_each(|file| project.write(file, deployment(&json!({ "hostPID": false }))));
    project.commit();
    project.write("a.yaml", deployment(&json!({ "hostPID": true })));
    project.review("").exits(0).says("1 to change").says("hostPID: true").says("sees the host's processes");
}
