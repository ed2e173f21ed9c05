//! No edit of the cluster file reads as "no changes".

use serde_json::{Value, json};

use crate::support::{Project, VERSION, cluster};

#[test]
fn an_edit_with_no_operation_is_listed_and_one_that_weakens_a_guard_is_marked() {
    let before = cluster(1, 2)
        .replace("[defaults]", "[rollout]\nmax_unavailable = 2\n[defaults]\nssh.sudo_password.command = ['pass', 'a']")
        + "[stacks.a]\ninline = '{ apiVersion: v1, kind: ConfigMap, metadata: { name: a } }'\n";
    for (from, to, key, values, weakens) in [
        (
            "[nodes]",
            "ssh.accept_new_host_keys = true\n[nodes]",
            "defaults.ssh.accept_new_host_keys",
            json!([null, true]),
            true,
        ),
        (
            "'pass', 'a'",
            "'pass', 'b'",
            "defaults.ssh.sudo_password.command",
            json!([["pass", "a"], ["pass", "b"]]),
            true,
        ),
        ("inline", "force = true\ninline", "stacks.a.force", json!([null, true]), true),
        ("unavailable = 2", "unavailable = 3", "rollout.max_unavailable", json!([2, 3]), true),
        ("unavailable = 2", "unavailable = 1", "rollout.max_unavailable", json!([2, 1]), false),
        ("w-1 = { ", "w-1 = { skip = true, ", "nodes.w-1.skip", json!([null, true]), false),
    ] {
        let project = Project::applied(&before);
        project.commit();
        project.edit(from, to);
        for plan in ["plan --against HEAD", "plan --base HEAD"] {
            let report = project.ok(&format!("{plan} --format json --detailed-exitcode")).json();
            let [setting] = &report["settings"].as_array().unwrap()[..] else { panic!("{report}") };
            assert_eq!((&setting["key"], json!([setting["before"], setting["after"]])), (&json!(key), values.clone()));
            assert_eq!(setting["weakens"].is_string(), weakens, "{key}");
            project.ok(plan).says(key).never_says("No changes");
            let comment = project.ok(&format!("{plan} --format markdown")).says(key).never_says("no changes");
            assert_eq!(comment.stdout.contains("weakens a guard"), weakens);
        }
        project.ok("plan").says("only with --base");
    }
}

#[test]
fn what_an_operation_shows_or_means_the_same_is_not_listed() {
    let before = cluster(1, 1).replace("w-1 = { ", "w-1 = { ssh.port = 2222, k3s.debug = true, ");
    let moved = cluster(1, 1).replace("[defaults]", "[network]\ncni = 'flannel'\n[defaults]\nagent.k3s.debug = true");
    for after in [
        before.replace(VERSION, "v1.34.4+k3s1"),
        before.replace("debug = true", "debug = false"),
        cluster(1, 0),
        moved.replace("w-1 = { ", "w-1 = { ssh.port = 2222, "),
    ] {
        let project = Project::new(&before);
        project.commit();
        project.set(&after);
        assert_eq!(project.review("--format json").json()["settings"], json!([]), "{after}");
    }
}

#[test]
fn every_file_that_a_kustomization_names_is_an_input() {
    let kustomization =
        "configMapGenerator: [{ name: a, envs: [.env], files: [b=.hidden/b] }]\ntransformers: [../labels.yaml]\n";
    for file in ["app/.env", "app/.hidden/b", "labels.yaml", "app/.patch.yaml"] {
        let project = Project::applied(&cluster(1, 0));
        project.append("[stacks.app]\npath = 'app'\n");
        project.write("app/kustomization.yaml", kustomization);
        project.write("labels.yaml", "path: .patch.yaml\n");
        ["app/.env", "app/.hidden/b", "app/.patch.yaml"].iter().for_each(|name| project.write(name, "a=1\n"));
        project.commit();
        project.ok("plan --out saved");
        project.write(file, project.read(file) + "# edited\n");
        project.review("--detailed-exitcode").exits(2).says(file).says("only their inputs");
        project.run("apply saved").exits(1).says("has changed");
    }
}

/// Each path to a value that is no table. `*` stands for a name.
fn leaves(schema: &Value, root: &Value, path: Vec<String>, found: &mut Vec<Vec<String>>) {
    if let Some(target) = schema["$ref"].as_str() {
        return leaves(root.pointer(&target[1..]).unwrap(), root, path, found);
    }
    let inner = |key: &str| [path.clone(), vec![key.to_owned()]].concat();
    if let Some(choices) = schema["anyOf"].as_array().or(schema["allOf"].as_array()) {
        leaves(&choices[0], root, path, found);
    } else if schema["properties"]["env"].is_object() {
        found.push(path);
    } else if let Some(properties) = schema["properties"].as_object() {
        properties.iter().for_each(|(key, schema)| leaves(schema, root, inner(key), found));
    } else if schema["additionalProperties"].is_object() {
        leaves(&schema["additionalProperties"], root, inner("*"), found);
    } else {
        found.push(path);
    }
}

/// Files in which each table stands once, with the keys that others need beside them.
fn bases() -> [Value; 8] {
    let secret = json!({ "env": "A" });
    let k3s = json!({
        "cluster": { "name": "shop", "version": VERSION },
        "network": { "cni": "cilium" },
        "remediation": { "after": "20m" },
        "snapshots": { "s3": { "bucket": "b", "access_key": secret, "secret_key": secret } },
        "registries": { "a.example.com": { "username": "u", "password": secret } },
        "nodes": { "cp": { "role": "server", "host": "cp" }, "n": { "role": "agent", "host": "n", "files": { "/etc/a": { "content": "a" } } } },
        "stacks": { "s": { "url": "https://example.com/a", "sha256": "0".repeat(64), "secrets": { "s": { "data": { "a": secret } } } }, "t": { "inline": "" } },
        "charts": { "c": { "repo": "https://example.com", "version": "1.0.0", "username": "u", "password": secret } },
    });
    let machines = json!({
        "cluster": { "name": "shop", "version": VERSION },
        "nodes": { "n": { "role": "server", "provider": "lima", "files": { "/etc/a": { "source": "a.txt" } } } },
        "pools": { "p": { "role": "agent", "provider": "lima", "count": 1 } },
        "stacks": { "s": { "path": "folders" } },
        "charts": { "c": { "path": "chart" } },
    });
    let kubeadm = json!({
        "cluster": { "name": "shop", "distribution": "kubeadm", "version": "v1.34.3", "vip": "192.0.2.10" },
        "api": { "secrets_encryption": true },
        "nodes": { "n": { "role": "server", "host": "n", "files": { "/etc/a": { "secret": secret } } } },
        "pools": { "p": { "role": "agent", "hosts": ["h"] } },
    });
    let talos = json!({
        "cluster": { "name": "shop", "distribution": "talos", "version": "v1.34.3", "endpoint": "api" },
        "talos": { "version": "v1.12.6", "api_access": { "roles": ["os:admin"], "namespaces": ["a"] } },
        "management": { "kubeconfig": "k", "namespace": "m" },
        "nodes": { "n": { "role": "server", "provider": "metal3", "metal3": { "host": "bm", "image": "http://example.com/v1.12.6/a.raw", "checksum": "0".repeat(64) } } },
    });
    let behind_proxy = json!({
        "cluster": { "name": "shop", "version": VERSION },
        "proxy": { "http": "http://proxy.example.com", "username": "u", "password": secret },
        "registries": { "a.example.com": { "mirrors": ["https://m.example.com"], "client_certificate": "client.pem", "client_key": secret } },
        "nodes": { "cp": { "role": "server", "host": "cp" }, "n": { "role": "server", "host": "n" } },
    });
    let vm = |provider: &str, mut table: Value| {
        (table["address"], table["gateway"]) = ("192.0.2.11/24".into(), "192.0.2.1".into());
        json!({
            "cluster": { "name": "shop", "version": VERSION },
            "nodes": { "n": { "role": "server", "provider": provider, provider: table } },
        })
    };
    let (url, image, checksum) = ("https://pve.example.com:8006", "https://example.com/a.qcow2", "0".repeat(64));
    let libvirt = vm("libvirt", json!({ "image": image, "checksum": checksum }));
    let from_image = vm("proxmox", json!({ "url": url, "token": secret, "image": image, "checksum": checksum }));
    let from_template = vm("proxmox", json!({ "url": url, "token": secret, "template": 9000 }));
    [k3s, machines, kubeadm, talos, behind_proxy, libvirt, from_image, from_template]
}

/// One of these is a valid, new value for each key. A key that takes none of them fails the test.
fn candidates() -> Vec<Value> {
    let pod = json!({ "spec": { "containers": [{ "name": "a" }] }, "rules": [{ "level": "None" }], "plugins": [{ "name": "A" }] });
    let texts = format!(
        "7m 7GiB v1.34.2+k3s1 v1.12.7 1.2.3 192.0.2.7 10.70.0.0/16 always block hostname permissive docker restricted off kubeadm none \
         server native 0600 /dev/sdb example.com/a https://example.com/b.raw other-chart one.yaml user-v2 shared ca.pem b.txt ssd qemu bridged qcow2 {} {} \
         v1.12 /mnt/a etcd 192.0.2.7/24 https://example.com:8006",
        "1".repeat(64),
        "1".repeat(32)
    );
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPLpHTAgpX4keFzp8o25JywQhEWdmCc1qBT8y59KmrsI";
    let lists = [
        "t",
        "10.70.0.0/16",
        "a=b:NoSchedule",
        "https://example.com",
        "empty.json",
        "192.0.2.7",
        "os:reader",
        key,
        "p-1",
    ]
    .map(|text| json!([text]));
    let rest = [
        json!(true),
        json!(7),
        json!({ "env": "B" }),
        json!({ "maxPods": 7 }),
        pod,
        json!([{ "location": "/srv" }]),
        json!([{ "kind": "ClusterConfiguration", "a": 1 }]),
    ];
    let manifest = json!("{ apiVersion: v1, kind: ConfigMap, metadata: { name: a } }");
    rest.into_iter().chain(texts.split_whitespace().map(Value::from)).chain(lists).chain([manifest]).collect()
}

fn name_at(path: &[String]) -> &'static str {
    match path.last().map(String::as_str) {
        Some("nodes") => "n",
        Some("pools") => "p",
        Some("stacks" | "secrets") => "s",
        Some("charts") => "c",
        Some("registries") => "a.example.com",
        Some("files") => "/etc/a",
        Some("sysctls") => "vm.swappiness",
        Some("k3s") => "snapshotter",
        _ => "a",
    }
}

#[test]
fn an_edit_of_any_key_in_the_schema_changes_the_plan() {
    let schema = Project::new("").ok("schema").json();
    let mut paths = Vec::new();
    leaves(&schema, &schema, Vec::new(), &mut paths);
    // The defaults and the pools take a node's keys through the same table.
    paths.retain(|path| {
        path[0] != "defaults"
            && (path[0] != "pools" || ["hosts", "count", "zones", "without"].contains(&path[2].as_str()))
    });
    assert!(paths.len() > 140, "{}", paths.len());

    let projects = bases().map(|base| {
        let project = Project::new("");
        let files = [
            ("a.txt", "a"),
            ("b.txt", "b"),
            ("ca.pem", "-----BEGIN CERTIFICATE-----"),
            ("client.pem", "-----BEGIN CERTIFICATE-----\nAAAA"),
            ("folders/a/.keep", ""),
            ("chart/Chart.yaml", ""),
            ("other-chart/Chart.yaml", "b"),
            ("empty.json", r#"{ "rollout": { "drain": "never" } }"#),
        ];
        files.iter().for_each(|(name, text)| project.write(name, text));
        project.write("folders/a/a.yaml", "{ apiVersion: v1, kind: ConfigMap, metadata: { name: b } }");
        project.write("one.yaml", "{ apiVersion: v1, kind: ConfigMap, metadata: { name: c } }");
        project.write("cluster.json", base.to_string());
        project.commit();
        let unchanged = project.review("-f cluster.json --format json").exits(0).stdout;
        (base, project, unchanged)
    });
    let unseen = paths.iter().filter(|path| {
        let keys =
            || path.iter().enumerate().map(|(depth, key)| if key == "*" { name_at(&path[..depth]) } else { key });
        // A hypervisor's keys are valid only on its own nodes, so trying the others would only take time.
        let provider = path.get(2).filter(|key| ["libvirt", "proxmox"].contains(&key.as_str()));
        let fitting =
            projects.iter().filter(|(base, ..)| provider.is_none_or(|name| base["nodes"]["n"]["provider"] == **name));
        let mut edits = fitting.flat_map(|project| candidates().into_iter().map(move |value| (project, value)));
        let outcome = edits.find_map(|((base, project, unchanged), value)| {
            let mut edited = base.clone();
            *keys().fold(&mut edited, |table, key| &mut table[key]) = value;
            (edited != *base && crate::harness::is_valid(&project.path(""), &edited)).then_some(())?;
            project.write("cluster.json", edited.to_string());
            Some(project.review("-f cluster.json --format json").stdout != *unchanged)
        });
        outcome != Some(true)
    });
    // No other value is valid without more edits, which the tests of refusals make.
    assert_eq!(unseen.map(|path| path.join(".")).collect::<Vec<_>>(), ["cluster.distribution"]);
}
