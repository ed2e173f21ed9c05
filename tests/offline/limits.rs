//! Each limit that the reference states is enforced before memory or time runs out.

use crate::plugins::with_programs;
use crate::support::{Project, Ran, cluster};

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: a }\n";

/// The cap is on processor time, which a busy machine does not use up.
fn capped(project: &Project, arguments: &str) -> Ran {
    let caps = "ulimit -v 1500000; ulimit -t 20; export MALLOC_ARENA_MAX=1 TOKIO_WORKER_THREADS=2";
    project.shell(&format!("{caps}; exec \"$CLUSTERPLAN\" {arguments}"))
}

fn with(setting: &str) -> Project {
    Project::new(&cluster(1, 0).replace("[nodes]", &format!("{setting}\n[nodes]")))
}

fn with_manifests(text: &str) -> Project {
    let project = Project::new(&(cluster(1, 0) + "[stacks.s]\npath = \"m\"\n"));
    project.write("m/a.yaml", text);
    project
}

/// Each level repeats the one before it nine times.
fn aliases(leaf: &str, levels: usize) -> String {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    format!("{MAP}a0: &a0 {leaf}\n{}", (1..=levels).map(level).collect::<String>())
}

#[test]
fn nesting() {
    let many = |piece: &str| piece.repeat(50_000);
    let dotted_in_braces = format!("{{{}a=", "a.".repeat(70)).repeat(70) + "1" + &"}".repeat(70);
    for line in [many("a.") + "a = 1", format!("a = {}", many("[")), format!("a = {}", many("{a="))]
        .into_iter()
        .chain([format!("[{}a]", many("a.")), format!("charts.c.values = {dotted_in_braces}")])
    {
        capped(&Project::new(&line), "validate").exits(1).says("at most 64 deep");
    }
    let project = Project::new(&format!("include = [\"a.json\"]\n{}", cluster(1, 0)));
    for json in [many("{\"a\":"), "{\"a\":".repeat(65) + "1" + &"}".repeat(65)] {
        project.write("a.json", json);
        capped(&project, "validate").exits(1).says("at most 64 deep");
    }
    for yaml in [format!("{MAP}a: {}", many("[")), format!("{MAP}a:\n{}a", many("- ")), many("[")] {
        capped(&with_manifests(&yaml), "validate").exits(1).says("m/a.yaml: it is nested more than 100 deep");
    }
    let deep = with_manifests(&format!("{MAP}a: {}{}", "[".repeat(99), "]".repeat(99)));
    capped(&deep, "apply --simulate --yes").exits(0);
}

#[test]
fn alias_expansion() {
    // The last is small enough for any fixed limit, and a folder of such files is not.
    for yaml in [aliases("x", 9), aliases("{ a: b }", 9), aliases(&"x".repeat(50_000), 3), aliases("x", 5)] {
        capped(&with_manifests(&yaml), "validate").exits(1).says("once its aliases are expanded");
    }
    let variables: String = (0..40).map(|n| format!("- {{ name: N{n}, value: v }}\n")).collect();
    let uses: String = (0..100).map(|n| format!("container-{n}: *env\n")).collect();
    capped(&with_manifests(&format!("{MAP}env: &env\n{variables}{uses}")), "validate").exits(0);
}

#[test]
fn counts() {
    capped(&Project::new(&cluster(1, 20_000)), "validate").exits(1).says("more than 20000 nodes");
    let pools = (0..100).map(|n| format!("[pools.p{n}]\nrole = \"agent\"\nprovider = \"lima\"\ncount = 19000\n"));
    capped(&Project::new(&(cluster(1, 0) + &pools.collect::<String>())), "validate").exits(1).says("20000 nodes");

    let project = Project::new(&format!("include = [{}]", "\"0.toml\",".repeat(1000)));
    project.write("0.toml", "");
    capped(&project, "validate").exits(1).says("more than 256 files").says("has 1 error");
    project.set("include = [\"0.toml\"]");
    (0..20).for_each(|n| project.write(&format!("{n}.toml"), format!("include = [\"{}.toml\"]", n + 1)));
    capped(&project, "validate").exits(1).says("more than 16 deep");

    let object = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#;
    capped(&with_manifests(&object.repeat(5001)), "validate").exits(1).says("more than 5000 objects");
    let project = with_manifests("");
    project.shell("cd m; seq 10000 | xargs mkdir").exits(0);
    capped(&project, "validate").exits(1).says("more than 10000 folders");
    let project = with_manifests(MAP);
    project.shell("cd m; seq -f %g.yaml 15000 | xargs touch").exits(0);
    capped(&project, "validate").exits(0);
    project.write("m/kustomization.yaml", "resources: [a.yaml]");
    capped(&project, "validate").exits(1).says("files of kustomizations");
}

#[test]
fn tokens() {
    let project = Project::new(&format!("include = [\"a.json\"]\n{}", cluster(1, 0)));
    project.write("a.json", format!("{{\"b\":\"#\",\"a\":[{}1]}}", "1,".repeat(7_500_000)));
    capped(&project, "validate").exits(1).says("a.json: it has more than 3 million");
    for text in [format!("a = [{}]", "1,".repeat(7_500_000)), "\n".repeat(15_000_000)] {
        capped(&Project::new(&text), "validate").exits(1).says("more than 3 million keys, values and separators");
    }
    capped(&Project::new(&format!("# {}\n{}", "x".repeat(4_000_000), cluster(1, 0))), "validate").exits(0);
}

#[test]
fn a_fifo_or_a_device_is_refused_and_a_pipe_that_is_handed_over_is_read() {
    for path in ["./fifo", "/dev/zero"] {
        for (setting, arguments) in [
            ("", "validate -f PATH"),
            ("[stacks.s]\npath = 'PATH'", "validate"),
            ("files.'/etc/a'.source = 'PATH'", "validate"),
            ("k3s.vpn-auth = { file = 'PATH' }", "plan --no-refresh"),
            ("", "plan --simulate --reboot --run PATH"),
            ("ssh.config = 'PATH'", "plan"),
            ("", "show PATH"),
            ("", "apply --simulate PATH"),
            ("", "import -f new.toml --talosconfig PATH 127.0.0.1"),
        ] {
            let project = with(&setting.replace("PATH", path));
            let command = format!("mkfifo fifo; timeout 100 \"$CLUSTERPLAN\" {}", arguments.replace("PATH", path));
            project.shell(&command).exits(1).says("it is a FIFO, a socket or a device");
        }
    }
    let project = with_manifests(MAP);
    project.shell("mkfifo m/b.yaml; timeout 100 \"$CLUSTERPLAN\" validate").exits(1).says("m/b.yaml: it is a FIFO");
    with("").shell("cat cluster.toml | \"$CLUSTERPLAN\" validate -f /dev/stdin").exits(0).says("is valid");
}

#[test]
fn a_plan_is_saved_to_a_fifo_only_if_something_reads_it() {
    let project = with("");
    let save = "timeout 100 \"$CLUSTERPLAN\" plan --simulate --out fifo";
    project.shell(&format!("mkfifo fifo; {save}")).exits(1).says("that nothing reads");
    // Opened for writing too, so that the shell waits for no writer.
    let read = format!("exec 3<>fifo; {save} && exec 4<fifo 3>&- && cat <&4 >saved");
    project.shell(&read).exits(0);
    project.shell("\"$CLUSTERPLAN\" apply --simulate saved").exits(0);
}

#[test]
fn sizes() {
    let large_file = format!("files.\"/etc/a\".content = \"{}\"", "x".repeat((256 << 10) + 1));
    for (setting, arguments, words) in [
        ("", "validate -f huge", "larger than 16 MiB"),
        ("[stacks.s]\npath = \"huge\"", "validate", "larger than 16 MiB"),
        (&large_file, "validate", "at most 256 KiB"),
        ("k3s.vpn-auth = { file = \"huge\" }", "plan --no-refresh", "huge is larger than 1 MiB"),
        ("k3s.vpn-auth = { command = [\"yes\"] }", "plan --no-refresh", "`yes` is larger than 1 MiB"),
        ("", "plan --simulate --reboot --run huge", "larger than 1 MiB"),
        ("", "show huge", "larger than 256 MiB"),
    ] {
        let project = with(setting);
        project.shell("truncate -s 100G huge").exits(0);
        capped(&project, arguments).exits(1).says(words);
    }
}

#[test]
fn a_kustomization_that_never_ends() {
    let plugin = "#!/bin/sh\necho '{\"protocol\": 1, \"machines\": []}'\n";
    let project = with_programs("acme", &[("clusterplan-provider-acme", plugin), ("kustomize", "#!/bin/sh\nexec yes")]);
    project.append("[stacks.s]\npath = \"k\"\n");
    project.write("k/kustomization.yaml", "");
    capped(&project, "plan").exits(1).says("kustomize printed more than 16 MiB");
}
