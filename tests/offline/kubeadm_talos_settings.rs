//! The proxy, the data folder, the API's port and the registries' settings, on kubeadm and Talos.

use crate::support::{Project, cluster, node, on_kubeadm, on_talos, repository, with_defaults};

const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
const PROXY: &str = "[proxy]\nhttp = 'http://proxy.example.com:3128'\n";

fn with_port(file: &str, port: u16) -> String {
    file.replace("[cluster]\n", &format!("[cluster]\napi_port = {port}\n"))
}

#[test]
fn what_a_kubeadm_node_was_started_with_cannot_change() {
    let plain = on_kubeadm(&cluster(1, 1));
    let bound = with_defaults(&plain, "server.bind_address = '192.0.2.11'");
    for (file, key) in [
        (with_port(&plain, 7443), "api_port"),
        (bound, "bind_address"),
        (with_defaults(&plain, "server.data_dir = '/mnt/a'"), "data_dir"),
        (with_defaults(&plain, "agent.data_dir = '/mnt/a'"), "data_dir"),
    ] {
        for (from, to) in [(&plain, &file), (&file, &plain)] {
            let project = Project::applied(from);
            project.set(to);
            project.run("plan").exits(1).says(&format!("`{key}` cannot change"));
        }
    }
}

#[test]
fn the_port_of_talos_is_in_its_endpoint_and_cannot_change() {
    let file = on_talos(&cluster(1, 0));
    let project = Project::applied(&with_port(&file, 7443));
    assert_eq!(project.ok("status --format json").json()["endpoint"], "api:7443");
    project.set(&with_port(&file, 8443).replace("'api'", "'api:7443'"));
    project.run("plan").exits(1).says("`api_port` cannot change from 7443 to 8443");
}

#[test]
fn the_api_server_gets_a_proxy_unless_it_has_a_login_and_a_new_node_restarts_no_other() {
    for (file, of_api_server) in [(on_kubeadm(&cluster(1, 1)), "extraEnvs"), (on_talos(&cluster(1, 1)), "apiServer:")] {
        let project = Project::applied(&file);
        project.set(&format!("{PROXY}username = 'me'\npassword.env = 'MARK'\n{file}"));
        project.ok("plan").never_says(of_api_server).never_says("MARK");
        project.set(&format!("{PROXY}{file}"));
        project.apply().says(of_api_server).says("w-1");
        project.append(&node("w-2", "w-2.example.com", ""));
        assert_eq!(project.plan().disruptive(), ["join-agent/w-2"]);
    }
}

#[test]
fn a_patch_of_the_api_servers_variables_keeps_those_of_the_proxy_that_it_does_not_set() {
    let file = on_kubeadm(&cluster(1, 0));
    let project = Project::applied(&format!("{PROXY}{file}"));
    let variables = "[{ name = 'GOGC', value = '50' }, { name = 'https_proxy', value = 'http://other' }]";
    let patch = format!("kubeadm.patches = [{{ kind = 'ClusterConfiguration', apiServer.extraEnvs = {variables} }}]");
    project.set(&format!("{patch}\n{PROXY}{file}"));
    project.apply().says("GOGC");
    // Without the proxy, the plan shows what the patch had left of it.
    project.set(&format!("{patch}\n{file}"));
    let plan = project.ok("plan").stdout;
    let drops = |name: &str| {
        plan.lines().any(|line| line.trim_start().starts_with('-') && line.contains(&format!("name: {name}")))
    };
    assert!(drops("HTTP_PROXY") && drops("no_proxy"), "{plan}");
}

#[test]
fn data_dir_takes_no_other_programs_containers_or_images_from_it() {
    let runtime = repository().join("providers/src/distro/kubeadm/scripts/runtime.sh");
    // containerd has one thing, of the kind `listed`, in `namespace`.
    let configure = |namespace: &str, listed: &str| {
        Project::new("").shell(&format!(
            r#". {runtime:?}
            containerd_file=config.toml containerd_config=ours own_dir=/mnt/disk oldest_containerd=1.6 runtime=. cluster_config=
            containerd() {{ echo containerd github.com/containerd/containerd v1.7.24; }}
            ctr() {{ case "$*" in "namespaces ls -q") echo {namespace} ;; "-n {namespace} {listed} ls -q") echo one ;; esac; }}
            systemctl() {{ :; }}
            root_in() {{ :; }}
            fail() {{ echo "$1"; exit 1; }}
            put() {{ echo "wrote $1"; exit 0; }}
            configure_containerd new"#
        ))
    };
    for listed in ["containers", "images"] {
        configure("moby", listed).exits(1).says("of another program").never_says("wrote");
    }
    configure("moby", "nothing").exits(0).says("wrote config.toml");
    configure("k8s.io", "images").exits(0).says("wrote config.toml");
}

#[test]
fn a_registry_gets_its_certificates_and_a_folder_in_its_mirror() {
    let registries = "[registries.'r.example.com']\nmirrors = ['https://m.example.com/v2/']\nrewrite.'^(.*)$' = 'cache/$1'\nca = 'a.pem'\n\
                      [registries.'m.example.com']\nclient_certificate = 'a.pem'\nclient_key.env = 'MARK'\n";
    let on_kubeadm = (on_kubeadm(&cluster(1, 0)), ["override_path = true", "m.example.com/client.key\"]]"]);
    let on_talos = (on_talos(&cluster(1, 0)), ["overridePath: true", "url: https://r.example.com"]);
    for (file, [first, second]) in [on_kubeadm, on_talos] {
        let project = Project::applied(&file);
        project.write("a.pem", PEM);
        project.append(registries);
        project.apply().says("https://m.example.com/v2/cache").says(first).says(second).never_says("MARK");
        project.edit("'^(.*)$'", "'^rancher/(.*)'");
        project.run("validate").exits(1).says("except to put one folder before all of them");
    }
}

#[test]
fn what_upstream_cannot_do_is_refused_with_the_way_round() {
    let (kubeadm, talos) = (on_kubeadm(&cluster(1, 0)), on_talos(&cluster(1, 0)));
    for (file, words) in [
        (with_defaults(&talos, "data_dir = '/mnt/a'"), "VolumeConfig"),
        (with_defaults(&talos, "bind_address = '192.0.2.11'"), "NetworkRuleConfig"),
        (format!("{talos}[registries.a]\nca_file = '/a.pem'"), "name a local file in `ca`"),
        (format!("{talos}[registries.'*']\ninsecure = true"), "takes only `mirrors`"),
        (with_defaults(&kubeadm, "args.apiserver.bind-address = '192.0.2.11'"), "set the server's `bind_address`"),
        (with_defaults(&kubeadm, "data_dir = '/mnt/a'\nfiles.'/mnt/a/etcd/b'.content = ''"), "/mnt/a/etcd/b"),
    ] {
        Project::new(&file).run("validate").exits(1).says(words);
    }
}

#[test]
fn talos_reboots_for_a_login_and_not_for_a_mirror() {
    let project = Project::applied(&on_talos(&cluster(1, 0)));
    project.append("[registries.'docker.io']\nmirrors = ['https://m.example.com']\n");
    project.apply().says("without a reboot");
    project.append("username = 'me'\npassword.env = 'MARK'\n");
    project.apply().says("takes a reboot").says("RegistryAuthConfig registry-1.docker.io").never_says("MARK");
}
