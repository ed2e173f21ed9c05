//! A proxy, registries and another port on Talos. The real `talosctl` makes and validates the configuration.

use crate::talos_lab::TalosLab;

#[test]
fn a_proxy_registries_and_another_port_reach_the_machine_and_no_plan_shows_their_secrets() {
    let lab = TalosLab::up(0, 1);
    let mut project = lab.project(
        "secrets.file = \"secrets.yaml\"\n[defaults]\ntalos.disk = \"/dev/sda\"\n[nodes]\n\
         cp-1 = { role = \"server\", host = \"10.88.0.51\" }\n",
    );
    project.environment.insert("LOGIN".into(), "MARK@1".into());
    let make = "talosctl gen secrets
                openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout a.key -out a.crt";
    project.shell(make).exits(0);
    project.edit("endpoint = \"10.88.0.11\"", "vip = \"10.88.0.10\"\napi_port = 8443");
    project.apply();
    project.write("kubeconfig", project.ok("kubeconfig").says("https://10.88.0.10:8443").stdout);
    project.shell("kubectl --kubeconfig kubeconfig get node cp-1").exits(0);

    project.append(
        "[proxy]\nhttp = \"http://proxy.invalid:3128\"\nusername = \"me\"\npassword.env = \"LOGIN\"\n\
         [registries.\"docker.io\"]\nmirrors = [\"https://m.invalid:5443\"]\nrewrite.\"(.*)\" = \"hub/$1\"\n\
         [registries.\"m.invalid:5443\"]\nusername = \"me\"\npassword.env = \"LOGIN\"\n\
         ca = \"a.crt\"\nclient_certificate = \"a.crt\"\nclient_key.file = \"a.key\"\n",
    );
    let key = project.read("a.key");
    let line_of_key = key.lines().nth(1).unwrap();
    project.apply().says("takes a reboot").never_says("MARK").never_says(line_of_key);
    let kept = project.all_files(".clusterplan");
    assert!(!kept.contains("MARK") && !kept.contains(line_of_key));
    project.ok("status").says("10.88.0.10 is held by cp-1");
    project.write("talosconfig", project.ok("talosconfig").stdout);
    project
        .shell("talosctl --talosconfig talosconfig -n 10.88.0.51 get machineconfig v1alpha1 -o jsonpath={.spec}")
        .says("https_proxy: http://me:MARK%401@proxy.invalid:3128")
        .says("url: https://m.invalid:5443/v2/hub")
        .says("password: MARK@1")
        .says(line_of_key);

    project.write("a.key", "MARK is no key");
    project.run("plan").exits(1).says("client identity key is invalid").never_says("MARK");
    project.write("a.key", &key);
    project.edit("api_port = 8443", "endpoint = \"10.88.0.10:8443\"");
    project.run("plan").exits(1).says("`api_port` cannot change from 8443");
}
