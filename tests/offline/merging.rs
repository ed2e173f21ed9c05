//! How includes and defaults merge depends on the place in the file, and never on a name that the user chose.

use std::collections::BTreeSet;
use std::path::Path;

use clusterplan_providers::local::Folder;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::harness::{resolve_text, seeded};
use crate::support::{Project, VERSION, cluster, node};

/// Each is, or ends like, a key that merges in a way of its own somewhere in the file.
const LOADED_NAMES: [&str; 14] = [
    "ssh",
    "k3s",
    "talos",
    "tailscale",
    "cluster",
    "s3",
    "files",
    "secret_values",
    "password",
    "patches",
    "extra-arg",
    "server",
    "token",
    "env",
];

#[test]
fn a_node_stays_in_the_file_whatever_its_annotations_are_called() {
    let project = Project::applied(&cluster(1, 1));
    project.edit("[nodes]", "annotations.\"example.com/extra-arg\" = \"all\"\n[nodes]");
    project.remove("w-1");
    project.append(&node("w-1", "w-1.example.com", "annotations.\"example.com/extra-arg\" = \"own\""));
    assert_eq!(project.plan().ids(), ["update-node/cp-1", "update-node/w-1"]);
}

#[test]
fn included_values_and_labels_are_kept_under_any_name() {
    for name in LOADED_NAMES.map(|name| name.replace('_', "-")) {
        let tables = |own: &str| {
            format!(
                "[charts.{name}.values]\n{own} = 1\n{name} = {{ {name} = {{ {own} = 1 }}, list-arg = [\"{own}\"] }}\n\
                 [nodes.{name}.labels]\n{own} = \"yes\"\n"
            )
        };
        let base = format!(
            "{}[charts.{name}]\nrepo = \"https://charts.example.com\"\nversion = \"1.0.0\"\n\
             [nodes.{name}]\nrole = \"agent\"\nhost = \"192.0.2.1\"\n",
            cluster(1, 0)
        );
        let project = Project::new(&format!("include = [\"base.toml\"]\n{}", tables("upper")));
        project.write("base.toml", base + &tables("lower"));
        let folder = Folder(project.path(""));
        let config = crate::harness::resolve_from(&folder, Path::new("cluster.toml")).0.unwrap();

        let chart = &config.stacks[&name.parse().unwrap()].objects[0].body;
        let values: Value = serde_json::from_str(chart["spec"]["valuesContent"].as_str().unwrap()).unwrap();
        let both = json!({ "lower": 1, "upper": 1 });
        assert_eq!(values, json!({ "lower": 1, "upper": 1, &name: { &name: both, "list-arg": ["upper"] } }));
        assert_eq!(Vec::from_iter(config.nodes[&name.parse().unwrap()].labels.keys()), ["lower", "upper"]);
    }
}

#[test]
fn a_secret_is_replaced_whole_wherever_it_stands() {
    let secrets = |source: &str| {
        format!(
            "cluster.token = {source}\nregistries.\"a.example.com\" = {{ username = \"me\", password = {source} }}\n\
             [defaults]\nssh.passphrase = {source}\ntailscale.auth_key = {source}\nfiles.\"/etc/a\".secret = {source}\n\
             server.k3s.etcd-s3-secret-key = {source}\n"
        )
    };
    let project = Project::new(&format!("include = [\"base.toml\", \"lower.toml\"]\n{}", secrets("{ env = \"A\" }")));
    project.write("base.toml", cluster(1, 0));
    project.write("lower.toml", secrets("{ file = \"a\" }"));
    project.ok("validate");
}

fn name() -> impl Strategy<Value = String> {
    prop_oneof![4 => select(&LOADED_NAMES[..]).prop_map(|name| name.replace('_', "-")), 4 => "[a-z]{1,3}(-arg)?", 1 => ".{0,4}"]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_file_is_refused_or_resolves_to_all_that_it_declares(
        nodes in prop::collection::btree_set(name(), 1..4),
        stacks in prop::collection::btree_set(name(), 0..3),
        charts in prop::collection::btree_set(name(), 0..3),
        key in name(),
    ) {
        let keyed = |value: &str| {
            let table = json!({ &key: value });
            json!({ "labels": table, "annotations": table, "sysctls": table, "args": { "kubelet": table } })
        };
        let table = |names: &BTreeSet<String>, entry: &dyn Fn(usize) -> Value| -> Value {
            names.iter().enumerate().map(|(position, name)| (name.clone(), entry(position))).collect()
        };
        let file = json!({
            "cluster": { "name": "shop", "version": VERSION },
            "defaults": keyed("all"),
            "nodes": table(&nodes, &|position| {
                let mut node = keyed("own");
                node["role"] = json!(if position == 0 { "server" } else { "agent" });
                node["host"] = json!(format!("192.0.2.{}", position + 1));
                node
            }),
            "stacks": table(&stacks, &|_| json!({ "inline": "" })),
            "charts": table(&charts, &|_| json!({ "repo": "https://example.com", "version": "1.0.0", "values": keyed("own") })),
        });
        match resolve_text(&file.to_string(), "cluster.json") {
            (Some(config), _) => {
                prop_assert_eq!((config.nodes.len(), config.stacks.len()), (nodes.len(), stacks.len() + charts.len()));
                prop_assert!(config.nodes.values().all(|node| node.annotations.values().eq(["own"])));
            }
            (None, problems) => prop_assert!(problems.errors() > 0),
        }
    }
}
