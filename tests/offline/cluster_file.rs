//! Reading the cluster file: its mistakes, its merging, and the ways people save it.

use crate::support::{Project, VERSION, cluster};

#[test]
fn all_mistakes_are_reported_in_one_run() {
    let project = Project::new(
        r#"[cluster]
name = "shop"
version = "v1.34"
tls_san = ["a"]

[network]
pod_cidr = "10.0.0.0/8"

[nodes.Big_One]
role = "agent"
host = "192.0.2.1"
protect = "yes"

[nodes.b]
role = "agent"
host = "192.0.2.1"
k3s = { node-name = "b", kubelet-args = ["v=1"], etcd-s3 = true }
taints = ["dedicated"]

[stacks.monitoring]
path = "manifests"
"#,
    );
    insta::assert_snapshot!(project.run("validate").exits(1).all());
    project.run("plan").exits(1);
    assert!(!project.path(".clusterplan").exists());
}

#[test]
fn each_mistake_names_its_cure() {
    for (from, to, words) in [
        ("[defaults]", "[defaults]\nlabels = { \"a b\" = \"c\" }", "not a valid label"),
        ("[defaults]", "[defaults]\nssh.port = 1.5", "a decimal number"),
        ("[defaults]", "[defaults]\nlabels.app.example.com = \"a\"", "holds dots in quotes"),
        ("[defaults]", "[defaults]\nlabels.example.com/a = \"a\"", "holds `/` in quotes"),
        ("[defaults]", "[defaults]\nserver.k3s.write-kubeconfig-mode = \"0o640\"", "is no file mode"),
        ("[defaults]", "[defaults]\nserver.k3s.write-kubeconfig-mode = \"0999\"", "is no file mode"),
        ("[defaults]", "[stacks.a]\nurl = \"oci://example.com/a\"", "starts with https://"),
        ("[defaults]", "[defaults]\nssh.port = 70000", "1 to 65535"),
        ("[defaults]", "[defaults]\nssh.sudo_password = \"MARKER\"", "{ env = \"NAME\" }"),
        ("[defaults]", "[defaults]\nssh.sudo_password = \"MARKER", "not valid TOML"),
        ("[defaults]", "[defaults]\nssh.passphrase = { env = \"A\", file = \"b\" }", "exactly one source"),
        ("[defaults]", "[defaults]\nk3s.token = \"K10MARKER\"", "owned by clusterplan"),
        ("[defaults]", "[defaults]\nserver.k3s.write-kubeconfig-mode = 0o640", "such as \"0640\""),
        ("[defaults]", "[defaults]\nserver.k3s.write-kubeconfig-mode = 640", "such as \"0640\""),
        ("[defaults]", "[pools.p]\nrole = \"agent\"\nprovider = \"lima\"\ncount = \"2\"", "has 1 error"),
        ("[defaults]", "[defaults]\nserver.k3s.write-kubeconfig-mode = 0640", "in quotes, such as \"0644\""),
        ("[defaults]", "[defaults]\nfiles.'/etc/a' = { content = 'a', mode = 644 }", "in quotes, such as \"0644\""),
        ("[defaults]", "[defaults]\nserver.k3s.datastore-endpoint = 'a'", "an external datastore, which is not"),
        ("[defaults]", "[defaults]\nzone =\u{a0}\"a\"", "no-break space"),
        ("[cluster]", "```toml\n[cluster]", "Markdown fence"),
        ("\n", "\r", "not with CR alone"),
        ("[defaults]", "[defaults]\nlima.cpus = 2", "set `provider = \"lima\"`"),
        ("[defaults]", "[defaults]\nlables.a = \"b\"", "did you mean `labels`?"),
        ("[defaults]", "[defaults]\nprovider = \"lima\"\nlima.memory = \"8\"", "with its unit"),
        ("[defaults]", "[defaults]\nprovider = \"lima\"\nlima.cpu = 2", "did you mean `cpus`?"),
        ("[defaults]", "[defaults]\npackages = [\"a; reboot\"]", "not a valid entry of `packages`"),
        ("[defaults]", "[defaults]\nsysctls.vm.swappiness = 1", "wrong type: a table"),
        ("[defaults]", "[pools.p]\nrole = \"agent\"\ncount = 2", "needs a provider"),
        ("[defaults]", "[pools.p]\nrole = \"agent\"\nprovider = \"lima\"\ncount = 999999999", "more than 20000 nodes"),
        ("[defaults]", "[registries.a]\nmirrors = [\"https://me:MARKER@b\"]", "its login goes under"),
        ("[defaults]", "[defaults]\nnode_name = \"same\"", "same Kubernetes name"),
        ("[defaults]", "[defaults]\nzone = “a”", "curly quotes"),
        ("[defaults]", "[network]\npod_cidr = \"10.42.0.0/16,fd42::/56\"", "same families"),
        ("[defaults]", "[network]\npod_cidr = \"10.42.1.0/16\"", "starts at \"10.42.0.0/16\""),
        (
            "[defaults]",
            "[network]\npod_cidr = \"fd42::/56\"\nservice_cidr = \"fd43::/112\"\n[defaults]\ntailscale = {}",
            "do not fit a tailnet",
        ),
        ("[defaults]", "[defaults]\nprovider = \"lima\"\nlima.mounts = [{ location = \"/tmp/\" }]", "no system folder"),
        ("[defaults]", "[rollout]\nmax_unavailable = 0", "from 1 up"),
        ("[defaults]", "[artifacts]\nmirror = \"ftp://me:MARKER@host\"", "http or https"),
        ("[defaults]", "[pools.p]\nrole = \"agent\"", "has no `hosts`"),
        ("[cluster]", "include = [\"cluster.toml\"]\n[cluster]", "includes itself"),
        ("[cluster]", "include = [\"nowhere.toml\"]\n[cluster]", "cluster.toml:1: cannot read nowhere.toml"),
        ("[cluster]", "include = [\"/dev/zero\"]\n[cluster]", "a socket or a device"),
        ("cp-2 = { ", "cp-2 = { k3s.embedded-registry = true, ", "same on all servers"),
        ("\"w-1.example.com\"", "\"10.42.0.9\"", "overlaps `pod_cidr`"),
        ("\"w-1.example.com\"", "\"-oProxyCommand=x\"", "not a valid `host`"),
        ("\"w-1.example.com\"", "\"CP-1.example.com:22\"", "same host"),
        ("\"server\"", "\"agent\"", "no server"),
    ] {
        let project = Project::new(&cluster(3, 1));
        project.edit(from, to);
        project.run("validate").exits(1).says(words).never_says("MARKER");
    }
    Project::new("").run("validate").exits(1).says("has no `name`").says("no server");
    Project::new(&cluster(2, 0)).ok("validate").says("odd number");
    let misspelt = cluster(1, 0).replace("[defaults]", "disable = [\"traefk\", \"coredns\", \"mine\"]\n[defaults]");
    Project::new(&misspelt).ok("validate").says("did you mean `traefik`?").never_says("no `coredns`");
    Project::new("").run("validate -f .").exits(1).says("it is a folder");
    let utf16 = Project::new("");
    utf16.write("cluster.toml", "\u{feff}[cluster]".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    utf16.run("validate").exits(1).says("UTF-16");
    utf16.write("cluster.toml", "[cluster]".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    utf16.run("validate").exits(1).says("UTF-16");
}

#[test]
fn a_file_as_people_type_it_means_the_same() {
    let clean = cluster(1, 1).replace(
        "w-1.example.com\"",
        "2001:db8::1\", ssh = { user = \"ops\", port = 2222 }, labels = { a = \"1\", b = \"true\", c = \"1.10\" }, \
         k3s.kubelet-arg = [\"v=1\"]",
    );
    let project = Project::applied(&clean);
    let typed = cluster(1, 1)
        .replace(
            "w-1.example.com\"",
            " ops@[2001:DB8::1]:2222 \", labels = { a = 1, b = true, c = 1.10 }, k3s.kubelet-arg = \" v=1 \"",
        )
        .replace("\"server\"", "\"Control-Plane\"")
        .replace("\"agent\"", "\" worker\"")
        .replace(VERSION, "1.34.3+K3s1 ")
        .replace('\n', " \r\n");
    project.set(&format!("\u{feff}{typed}"));
    project.ok("plan --detailed-exitcode");
}

#[test]
fn sizes_and_addresses_mean_the_same_in_each_spelling() {
    let file = |memory: &str, address: &str| {
        let vm = format!("vm = {{ role = \"agent\", provider = \"lima\", lima.memory = \"{memory}\" }}\n");
        cluster(1, 0)
            .replace("cp-1.example.com", address)
            .replace("[defaults]", &format!("tls_sans = [\"{address}\"]\n[defaults]"))
            + &vm
    };
    let project = Project::applied(&file("8GiB", "2001:db8::1"));
    for (memory, address) in [("8G", "[2001:db8::1]"), ("8GB", "2001:DB8:0::1"), (" 8 gib", " [2001:db8::1] ")] {
        project.set(&file(memory, address));
        project.ok("plan --detailed-exitcode");
    }
    project.edit("[defaults]", "endpoint = \"[2001:db8::9]:6443\"\n[defaults]");
    project.ok("plan").says("+   - \"2001:db8::9\"");
}

#[test]
fn a_path_may_start_at_home_in_any_file() {
    let project = Project::new(&format!("include = [\"shared/a.toml\"]\n{}", cluster(1, 0)));
    project.write("shared/a.toml", "include = [\"~/b.toml\"]\nstacks.s.path = \"~/mes données\"");
    project.write("b.toml", "defaults.files.\"/etc/motd\".source = \"motd\"");
    project.write("motd", "hello");
    project.write("mes données/a.yaml", "{ apiVersion: v1, kind: ConfigMap, metadata: { name: found } }");
    project.ok("plan --simulate").says("ConfigMap default/found");
}

#[test]
fn the_command_that_is_suggested_next_works() {
    let project = Project::new("");
    let suggested = |arguments: &str| {
        let said = project.shell(&format!("\"$CLUSTERPLAN\" {arguments}")).exits(0).all();
        said.split('`').nth(1).unwrap().replacen("clusterplan", "\"$CLUSTERPLAN\"", 1)
    };
    let apply = suggested("init -f 'my lab/c.toml'");
    project.shell(&suggested("plan --simulate -f 'my lab/c.toml' '--out=~/a plan'")).exits(0).says("Done");
    project.shell(&apply).exits(0).says("No changes");
    assert!(project.path("a plan").exists());
}

#[test]
fn a_file_of_passwords_is_hidden_by_its_name() {
    let project = Project::applied(&cluster(1, 0));
    project.edit("[defaults]", "[defaults]\nfiles.\"/root/.pgpass\".content = \"db:5432:*:me:MARKER\"");
    project.ok("plan").says("/root/.pgpass").never_says("MARKER");
}

#[test]
fn a_token_that_k3s_would_misread_is_refused_unseen() {
    let project = Project::new(&cluster(1, 0).replace("[defaults]", "token = { file = \"token\" }\n[defaults]"));
    for (token, words) in [
        ("K10marker", "starts with K10"),
        ("marker.0123456789abcdef", "looks like a bootstrap token"),
        ("marker\nmarker", "a line break"),
        // These are taken: the command gets as far as the state.
        ("marker\n", "no observation is stored"),
        ("\u{feff}*marker: $1\r\n", "no observation is stored"),
    ] {
        project.write("token", token);
        project.run("plan --no-refresh").exits(1).says(words).never_says("marker");
    }
}

#[test]
fn the_most_specific_setting_wins_and_arguments_merge_by_flag() {
    let head = format!(
        "[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n[nodes.cp-1]\nrole = \"server\"\nhost = \"cp\"\n"
    );
    let project = Project::applied(&format!(
        r#"{head}k3s.kubelet-arg = ["a=1", "b=1", "c=1"]
labels.all = "x"
taints = ["old:NoSchedule"]
[nodes.big-192-0-2-1]
role = "agent"
host = "192.0.2.1"
[nodes.w-1]
role = "agent"
host = "192.0.2.2"
k3s.kubelet-arg = ["a=1", "b=2", "c=3"]
labels = {{ all = "x", pool = "y", "clusterplan/pool" = "named" }}
taints = ["new:NoSchedule"]
"#
    ));
    project.edit("host = \"192.0.2.1\"", "host = \"192.0.2.1\"\nk3s.kubelet-arg = [\"a=1\", \"c=1\", \"b=2\"]\nlabels = { all = \"x\", \"clusterplan/pool\" = \"big\" }\ntaints = [\"old:NoSchedule\"]");
    project.apply();

    project.set(&format!("include = [\"shared/base.toml\"]\n{head}[defaults.agent]\nk3s.kubelet-arg = [\"b=2\"]\n"));
    project.write(
        "shared/base.toml",
        "include = [\"hosts.json\"]\ncluster.name = \"overridden\"\n[defaults]\nk3s.kubelet-arg = [\"a=1\", \"b=1\", \"c=1\"]\nlabels.all = \"x\"\ntaints = [\"old:NoSchedule\"]",
    );
    let hosts = r#"{"pools": {
      "big": {"role": "agent", "zone": null, "hosts": ["192.0.2.1"]},
      "named": {"role": "agent", "labels": {"pool": "y"}, "taints": ["new:NoSchedule"],
        "hosts": {"w-1": {"host": "192.0.2.2", "k3s": {"kubelet-arg": "c=3"}}}}}}"#;
    project.write("shared/hosts.json", hosts);
    project.ok("plan --detailed-exitcode");

    project.write("shared/hosts.json", hosts.replace("\"taints\"", "\"taint\""));
    project.run("validate").exits(1).says("shared/hosts.json:3: unknown key `pools.named.taint`");
    project.write("shared/hosts.json", hosts.replace("named", "big"));
    project.run("validate").exits(1).says("shared/hosts.json:3: `big` appears twice");
    project.write("shared/hosts.json", "{ // none\n}");
    project.run("validate").exits(1).says("shared/hosts.json:1: not valid JSON");
}

#[test]
fn a_secret_file_is_relative_to_the_file_that_names_it() {
    let project = Project::new(&format!("include = [\"shared/secret.toml\"]\n{}", cluster(1, 0)));
    project.write("shared/secret.toml", "defaults.k3s.vpn-auth = { file = \"key\" }");
    project.ok("validate");
    project.run("plan --no-refresh").exits(1).says("cannot read the file shared/key");
    project.write("shared/key", "value\n");
    project.run("plan --no-refresh").exits(1).says("no observation is stored");
}

#[test]
fn a_k3s_key_that_we_do_not_know_is_passed_on_only_to_a_release_that_we_do_not_know() {
    let file = |version: &str, key: &str| {
        cluster(1, 0)
            .replace(crate::support::VERSION, version)
            .replace("[nodes]", &format!("k3s.{key} = 'MARKER'\n[nodes]"))
    };
    Project::new(&file("v1.37.1+k3s1", "etcd-s3-tier")).run("validate").exits(1).says("an unknown key");
    for (key, meant) in [("snapshoter", "snapshotter"), ("flannel_iface", "flannel-iface"), ("tokn", "token")] {
        Project::new(&file("v1.38.0+k3s1", key)).run("validate").exits(1).says(&format!("did you mean `{meant}`?"));
    }
    let project = Project::applied(&file("v1.38.0+k3s1", "snapshotter"));
    project.edit("snapshotter = 'MARKER'", "etcd-s3-tier = 'HIDDEN'");
    project.ok("plan").says("passed on unchecked").says("etcd-s3-tier:").never_says("HIDDEN");
    project.apply();
}
