//! Encrypting the Secrets of a running kubeadm cluster, and rotating their key, as etcd shows it.

use crate::kills::run_until;
use crate::kubeadm_lab::{KubeadmLab, NEW};
use crate::lab::{address, eventually};

const KEYS: &str = "/etc/kubernetes/pki/encryption.json";

#[test]
fn encryption_is_turned_on_and_a_rotation_that_is_killed_loses_no_secret() {
    let kubeadm = KubeadmLab::up(2);
    let (lab, project) = (&kubeadm.lab, kubeadm.project(NEW, &["cp-1", "cp-2"]));
    project.apply();
    let kubectl = lab.kubectl(&project);
    // More than a page of etcd's.
    let secret = |number| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s{number}}}, immutable: true, stringData: {{a: kept}}}}\n---\n"
        )
    };
    std::fs::write(lab.path("secrets.yaml"), (0..45).map(secret).collect::<String>()).unwrap();
    kubectl.ok(&format!("create -f {}", lab.path("secrets.yaml").display()));
    let assert_readable = |count: usize| {
        for host in 1..=2 {
            let read = format!("-s https://{}:6443 get secrets -o jsonpath={{..data.a}}", address(host));
            eventually("the server reads them all", || kubectl.run(&read).stdout.matches("a2VwdA==").count() == count);
        }
    };
    assert_eq!(kubeadm.keys_of_secrets(1), "none");

    project.edit("[defaults]", "[api]\nsecrets_encryption = true\n\n[defaults]");
    project.apply();
    assert_eq!(kubeadm.keys_of_secrets(1), "first");
    assert_readable(45);
    project.ok("snapshot verify").says("pre-change").never_says("secrets_encryption");

    let (etcd, first) = (lab.on(1, "pgrep -x etcd"), lab.on(1, &format!("cat {KEYS}")));
    let first = first.split("\"secret\":\"").nth(1).unwrap().split('"').next().unwrap();
    project.edit("secrets_encryption = true", "secrets_encryption = true\nsecrets_key = 2");
    project.ok("plan --format json").never_says(first);
    let (mut apply, _log) = run_until(&project, "apply --yes", "start  use-key/cp-1");
    eventually("the first server has its new file", || {
        lab.on(1, &format!("cat {KEYS}")).contains("[{\"name\":\"key-2\"")
    });
    apply.kill().and(apply.wait()).unwrap();
    eventually("one server has the new key in use", || {
        kubectl.run(&format!("-s https://{}:6443 create secret generic new --from-literal a=kept", address(1))).code
            == 0
            || kubectl.run("get secret new").code == 0
    });
    assert_eq!(kubeadm.keys_of_secrets(2), "first key-2");
    assert_readable(46);

    let clone = project.fresh_clone();
    clone.apply().never_says(first).never_says("add-key");
    assert_eq!(kubeadm.keys_of_secrets(2), "key-2");
    assert_readable(46);
    let files = [1, 2].map(|host| lab.on(host, &format!("cat {KEYS}")));
    assert!(files[0] == files[1] && !files[0].contains(first));
    assert_eq!(lab.on(1, "pgrep -x etcd"), etcd);
    clone.ok("plan --detailed-exitcode");

    lab.on(2, &format!("sed -i 's/\"secrets\"/&, \"configmaps\"/' {KEYS}"));
    clone.edit("secrets_key = 2", "secrets_key = 3");
    let plan = clone.plan();
    assert!(plan.ids().is_empty() && plan.0["blocked"].to_string().contains("was edited outside clusterplan"));
}
