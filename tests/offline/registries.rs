//! A registry's rewrites and certificates.

use crate::support::{Project, cluster};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

fn project(registries: &str) -> Project {
    let project = Project::applied(&cluster(1, 0));
    project.write("ca.pem", CERTIFICATE);
    project.write("both.pem", format!("{CERTIFICATE}-----BEGIN PRIVATE KEY-----\nMARKER\n"));
    project.append(registries);
    project
}

#[test]
fn k3s_gets_the_files_and_their_paths_and_restarts_for_a_new_authority() {
    let project = project(
        "[registries.'cache.example.com:5000']\nca = 'ca.pem'\nclient_certificate = 'ca.pem'\nclient_key = { env = 'KEY' }\n",
    );
    let plan = project.ok("plan --format json").stdout;
    for name in ["ca.crt", "client.crt", "client.key"] {
        let path = format!("\"/etc/rancher/k3s/registry-certificates/cache.example.com_5000/{name}\"");
        assert!(plan.contains(&path), "{path} is missing from {plan}");
    }
    assert!(plan.contains("cert_file") && plan.contains("key_file") && plan.contains("ca_file"));
    project.apply();
    project.write("ca.pem", format!("\u{feff}{}\r\n", CERTIFICATE.replace('\n', "\r\n")));
    assert!(project.plan().ids().is_empty());
    project.write("ca.pem", CERTIFICATE.replace("AAAA", "BBBB"));
    assert_eq!(project.plan().disruptive(), ["restart/cp-1"]);
}

#[test]
fn a_registry_that_takes_the_mirrors_of_all_takes_their_rewrites_too() {
    let project = project(
        "[registries.'*']\nmirrors = ['https://cache.example.com']\nrewrite = { '^(.*)' = 'cached/$1' }\n\
         [registries.'quay.io']\nca = 'ca.pem'\n",
    );
    assert_eq!(project.ok("plan").stdout.matches("cached/$1").count(), 2);
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let project = project("[registries.'quay.io']\n");
    let file = project.read("cluster.toml");
    for (keys, words) in [
        ("rewrite = { 'a' = 'b' }", "only for mirrors"),
        ("mirrors = ['https://a']\nrewrite = { '(a' = 'b' }", "not a valid regular expression"),
        ("ca = 'ca.pem'\nca_file = '/a'", "both `ca` and `ca_file`"),
        ("ca = 'absent.pem'", "cannot read"),
        ("ca = 'cluster.toml'", "holds no certificate"),
        ("client_certificate = 'ca.pem'", "go together"),
        ("client_certificate = 'both.pem'\nclient_key = { env = 'K' }", "holds a private key"),
    ] {
        project.set(&format!("{file}{keys}"));
        project.run("validate").exits(1).says(words).never_says("MARKER");
    }
}
