//! Mistakes are caught in review. One that a cluster has already is a warning there.

use crate::support::{Project, cluster, on_kubeadm, on_talos};

const CHART: &str = "repo = 'https://example.com'\nversion = '1.0.0'\n";

fn file(defaults: &str, tables: &str) -> String {
    cluster(1, 0).replace("[nodes]", &format!("{defaults}\n[nodes]")) + tables
}

#[test]
fn a_fault_is_refused_where_it_is_new_and_warned_of_where_it_is_not() {
    let external = "k3s.disable-cloud-controller = true\nargs.kubelet.cloud-provider = 'external'";
    for (before, after, words) in [
        (file("", ""), file("kubelet.maxPods = 'lots'", ""), "`kubelet.maxPods` has the wrong type"),
        (file("", ""), file("k3s.kubelet-arg = ['max-pods=lots']", ""), "`max-pods` has the wrong type"),
        (file("", ""), file("args.kubelet.fail-swap-on = 'never'", ""), "`fail-swap-on` has the wrong type"),
        (
            on_talos(&file("", "")),
            on_talos(&file("talos.patches = [{ machine.kubelet.extraConfig.maxPods = 'lots' }]", "")),
            "`kubelet.maxPods` has the wrong type",
        ),
        (
            file("", "[network]\ncni = 'cilium'\n"),
            file("k3s.disable-helm-controller = true", "[network]\ncni = 'cilium'\n"),
            "nothing installs Cilium",
        ),
        (file("", ""), file("kubelet.syncFrequency = 30", ""), "`kubelet.syncFrequency` has the wrong type"),
        (
            file("", ""),
            file("", "[stacks.a]\ninline = '{ apiVersion: v1, kind: Secret, metadata: { name: a, namespace: 2024 } }'"),
            "goes to default",
        ),
        (
            file("", &format!("[charts.a]\n{CHART}")),
            file("k3s.disable-helm-controller = true", &format!("[charts.a]\n{CHART}")),
            "nothing installs the chart a",
        ),
        (
            file("", "[network]\ncni = 'cilium'\n"),
            file("", &format!("[network]\ncni = 'cilium'\n[charts.cilium]\n{CHART}")),
            "install Cilium",
        ),
        (
            file("", "[network]\ncni = 'none'\n"),
            file("", &format!("[network]\ncni = 'none'\n[charts.net]\nchart = 'calico'\n{CHART}")),
            "cannot run without one",
        ),
        (
            file(external, ""),
            file(external, &format!("[charts.hcloud-cloud-controller-manager]\n{CHART}")),
            "does not tolerate",
        ),
        (
            on_talos(&file("", "")),
            on_talos(&file("talos.patches = [{ cluster.network.podSubnets = ['10.9.0.0/16'] }]", "")),
            "`podSubnets`",
        ),
    ] {
        let project = Project::applied(&before);
        project.commit();
        project.set(&after);
        project.run("validate").exits(1).says("cluster.toml:").says(words);
        project.review("").exits(1).says("Blocked").says(words);
        project.run("apply --yes").exits(1).says(words).never_says("start  ");
        project.commit();
        project.review("").exits(0).says("Warnings").says(words);
    }
}

#[test]
fn what_is_unwise_is_a_warning() {
    let kubeadm = |patch: &str| {
        let tables =
            format!("[kubeadm]\npatches = [{{ kind = 'ClusterConfiguration', {patch} }}]\n[network]\ncni = 'cilium'\n");
        on_kubeadm(&file("", &tables))
    };
    for (text, words) in [
        (file("", "").replace("[defaults]", "disable = ['coredns']\n[defaults]"), "without CoreDNS"),
        (kubeadm("dns.disabled = true"), "without CoreDNS"),
        (on_talos(&file("talos.patches = [{ cluster.coreDNS.disabled = true }]", "")), "without CoreDNS"),
        (file("sysctls.'net.ipv4.ip_forward' = 0", ""), "ip_forward = 0"),
        (file("k3s.kube-apiserver-arg = ['enable-admission-plugins=AlwaysPullImages']", ""), "NodeRestriction"),
        (file("args.apiserver.disable-admission-plugins = 'NodeRestriction'", ""), "NodeRestriction"),
        (file("k3s.disable-kube-proxy = true", "[network]\ncni = 'cilium'\n"), "no Service will answer"),
        (kubeadm("proxy.disabled = true"), "no Service will answer"),
        (
            file(
                "",
                "[stacks.a]\ninline = '{ apiVersion: v1, kind: Pod, metadata: { name: a, labels: { v: 1.10 } } }'",
            ),
            "`v` of Pod",
        ),
    ] {
        Project::simulated(&text).ok("plan").says(words);
    }
    let replaced = kubeadm("proxy.disabled = true") + "[charts.cilium]\nvalues.kubeProxyReplacement = true\n";
    Project::new(&replaced).ok("validate").never_says("warning");
}

#[test]
fn validate_reports_every_mistake_at_once_each_with_its_file() {
    let tables = format!(
        "[stacks.a]\npath = 'a'\ndepends_on = ['nonesuch']\n[stacks.k]\npath = 'k'\n[stacks.m]\npath = 'm'\n\
         [charts.b]\n[charts.c]\n{CHART}values_files = ['list.yaml']\n"
    );
    let project = Project::new(&file("kubelet.maxPods = 'lots'", &tables)).with_programs(&["kustomize"]);
    for (name, text) in [
        ("a/one.yaml", "{"),
        ("a/two.yaml", "kind: Pod\n---\nkind: Job"),
        ("list.yaml", "[]"),
        ("k/kustomization.yaml", "resources: [missing.yaml]"),
        ("m/kustomization.yaml", "resources: [bad.yaml]"),
        ("m/bad.yaml", "kind: Pod"),
    ] {
        project.write(name, text);
    }
    let ran = project.run("validate").exits(1).says("has 8 errors");
    let words = [
        "a/one.yaml",
        "a/two.yaml: document 1",
        "document 2",
        "nonesuch",
        "names missing.yaml",
        "m does not build",
        "has no `repo`",
        "list.yaml",
        "maxPods",
    ];
    words.iter().fold(ran, |ran, words| ran.says(words));
}

#[test]
fn a_kustomization_that_names_a_missing_file_is_blocked_only_for_the_edit_that_does_it() {
    let project = Project::new(&file("", "[stacks.k]\npath = 'k'\n"));
    project.write("k/kustomization.yaml", "resources: []");
    project.commit();
    project.write("k/kustomization.yaml", "resources: [missing.yaml]");
    project.review("").exits(1).says("does not build");
    project.commit();
    project.review("").exits(0).says("does not build");
}

#[test]
fn what_only_a_build_shows_is_refused_too() {
    let project = Project::new(&file("", "[stacks.k]\npath = 'k'\n")).with_programs(&["kustomize"]);
    project.write("k/kustomization.yaml", "resources: []");
    project.write("k/plugins.yaml", "a: [");
    project.write("k/year.yaml", "{ apiVersion: v1, kind: ConfigMap, metadata: { name: a, namespace: 2024 } }");
    project.commit();
    for (kustomization, words) in [
        ("resource: [year.yaml]", "kustomize has no field `resource`"),
        ("resources: [plugins.yaml]", "k does not build"),
        ("resources: [year.yaml]", "is not a string"),
    ] {
        project.write("k/kustomization.yaml", kustomization);
        project.run("validate").exits(1).says(words);
        project.review("--render").exits(1).says("Blocked").says(words);
    }
}

#[test]
fn merge_keys_and_odd_numbers_read_as_in_kubectl() {
    let head = "apiVersion: example.com/v1\nkind: Widget\nmetadata: { name: a }\n";
    let text = format!(
        "{head}one: &one {{ a: 1, b: 1 }}\ntwo: &two {{ b: 2, c: 2 }}\nlist: {{ <<: [*one, *two] }}\nafter: {{ <<: *one, a: 3 }}\n\
         before: {{ a: 3, <<: *one }}\ntwice: {{ <<: *one, <<: *two }}\nquoted: {{ '<<': 1 }}\n\
         numbers: [5e10345, -5e10345, a 5e10345 b, 0x1F, 0o17, 017, 1_000, 1.10, .5, 1:30, 0b11, 2024-01-02, +1, inf, nan]\n"
    );
    // What `kubectl label --local -o json` of 1.34 makes of that.
    let read = r#"{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"a"},"one":{"a":1,"b":1},"two":{"b":2,"c":2},
        "list":{"a":1,"b":1,"c":2},"after":{"a":3,"b":1},"before":{"a":1,"b":1},"twice":{"a":1,"b":2,"c":2},"quoted":{"<<":1},
        "numbers":["5e10345","-5e10345","a 5e10345 b",31,15,15,1000,1.1,0.5,"1:30",3,"2024-01-02",1,"inf","nan"]}"#;
    let project = Project::applied(&file("", ""));
    project.append("[stacks.a]\npath = 'a.yaml'\n");
    project.write("a.yaml", read);
    project.apply();
    project.write("a.yaml", text);
    project.ok("plan --detailed-exitcode");
}

#[test]
fn was_is_the_former_name_of_one_node_on_a_host_that_is_already_there() {
    let agent = |name: &str, more: &str| crate::support::node(name, name, more);
    for (text, words) in [
        (file("", &agent("a", "was = 'cp-1'")), "`was` names cp-1, which is still in the file"),
        (file("", &agent("a", "was = 'a'")), "name has not changed"),
        (file("", &(agent("a", "was = 'c'") + &agent("b", "was = 'c', node_name = 'b'"))), "the same former name, c"),
        (file("", &(agent("a", "was = 'c'") + &agent("b", "node_name = 'c'"))), "the same Kubernetes name, c"),
        (file("", &agent("a", "was = 'no name'")), "`was`"),
        (file("", &agent("a", "was = 'c', provider = 'lima'")), "if a provider makes its machine"),
        (file("was = 'c'", ""), "nodes cannot share it"),
        (file("server.was = 'c'", ""), "nodes cannot share it"),
        (file("", "[pools.a]\nrole = 'agent'\nhosts = ['a']\nwas = 'c'"), "nodes cannot share it"),
    ] {
        Project::new(&text).run("validate").exits(1).says(words);
    }
}

#[test]
fn a_number_that_becomes_other_text_than_was_written_is_warned_of_and_stays_as_it_was() {
    for (key, written, number) in
        [("labels.a", "0o755", 493), ("annotations.a", "0xFF", 255), ("labels.a", "1_000", 1000), ("labels.a", "+5", 5)]
    {
        let project = Project::applied(&file(&format!("{key} = {number}"), ""));
        project.ok("plan").never_says("becomes the text");
        project.set(&file(&format!("{key} = {written}"), ""));
        let warning = format!("{key}` is {written}, which becomes the text \"{number}\"");
        project.ok("validate").says(&warning);
        project.ok("plan --detailed-exitcode").says(&warning);
    }
    Project::new(&file("ssh.port = 2_222", "")).ok("validate").never_says("warning");
}
