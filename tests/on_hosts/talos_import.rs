//! Taking over a Talos cluster that was made with talosctl alone.

use crate::lab::eventually;
use crate::talos_lab::TalosLab;

const PATCH: &str = r#"machine:
  install: { disk: { $patch: delete } }
  nodeLabels: { rack: "1" }
  files: [{ path: /var/a, op: create, permissions: 0o644, content: MARK }]
cluster:
  network: { podSubnets: [10.42.0.0/16], cni: { name: none } }
"#;
const OF_SERVER: &str =
    "cluster:\n  apiServer: { admissionControl: { $patch: delete } }\n  proxy: { disabled: true }\n";
const SELECTOR: &str = "machine: { install: { diskSelector: { size: 4GB } } }";

#[test]
fn a_cluster_is_imported_with_its_secrets_apart_and_no_reboot() {
    let lab = TalosLab::up(0, 2);
    let project = lab.project("");
    for (name, text) in [("all.yaml", PATCH), ("server.yaml", OF_SERVER), ("selector.yaml", SELECTOR)] {
        project.write(name, text);
    }
    project.write("named.yaml", "{ apiVersion: v1alpha1, kind: HostnameConfig, auto: \"off\", hostname: first }");
    let make = "rm cluster.toml
        talosctl gen config home https://10.88.0.51:6443 --kubernetes-version 1.33.5 --config-patch @all.yaml \\
          --config-patch @selector.yaml --config-patch-control-plane @server.yaml --config-patch-control-plane @named.yaml &&
        talosctl apply-config --insecure -n 10.88.0.51 -f controlplane.yaml &&
        talosctl apply-config --insecure -n 10.88.0.52 -f worker.yaml";
    project.shell(make).exits(0);
    let talosctl = "talosctl --talosconfig talosconfig -e 10.88.0.51 -n 10.88.0.51";
    eventually("etcd is bootstrapped", || project.shell(&format!("{talosctl} bootstrap")).code == 0);
    let nodes = format!("{talosctl} kubeconfig - >kubeconfig; kubectl --kubeconfig kubeconfig get nodes -o name");
    eventually("both have joined", || project.shell(&nodes).stdout.lines().count() == 2);

    let since = lab.events().len();
    project.run("import 10.88.0.52 --talosconfig talosconfig").exits(1).says("is a worker");
    // The worker has its name from DHCP, and a file always fixes it.
    let imported = project.ok("import 10.88.0.51 --talosconfig talosconfig --name home");
    imported.says("changes HostnameConfig on mt-2").never_says("on first").never_says("MARK");
    assert!(project.all_files("secrets").contains("MARK") && !project.all_files("patches").contains("MARK"));
    assert!(
        project.read("cluster.toml").contains("10.42.0.0/16") && project.read("patches/servers.yaml").contains("rack")
    );
    assert_eq!(project.plan().ids(), ["adopt/first", "adopt/mt-2"]);
    project.ok("apply --yes");
    assert_eq!(project.plan().ids(), ["restart/mt-2"]);
    project.apply().says("without a reboot");
    assert_eq!(lab.hosts_that("rebooting", since), [""; 0]);
    project.run("import 10.88.0.51 --talosconfig talosconfig -f other.toml").exits(1).says("manages it already");
}
