//! Files that the real sops has encrypted, in a review that has no key.

use crate::support::{Project, cluster};

fn secret(entries: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{ name: login }}\nstringData: {{ {entries} }}\n")
}

#[test]
fn a_review_shows_which_entries_come_go_and_may_have_changed() {
    let tables = "[stacks.a]\npath = 'a.yaml'\n[stacks.b]\nsecrets.made.data.password = { sops = 'keys.yaml', key = 'db.pass.word' }\n\
                  [charts.c]\nrepo = 'https://example.com'\nversion = '1.0.0'\nvalues_files = ['values.yaml']\n";
    let mut project = Project::simulated(&(cluster(1, 0) + tables)).with_sops();
    project.encrypt("a.yaml", "^stringData$", &secret("kept: MARKER, gone: MARKER"));
    project.encrypt("keys.yaml", ".", "db: { pass.word: MARKER }");
    project.encrypt("values.yaml", ".", "smtp: { host: MARKER }");
    project.commit();
    project.apply();
    project.encrypt("a.yaml", "^stringData$", &secret("kept: MARKER, new: MARKER"));
    project.encrypt("keys.yaml", ".", "db: { pass.word: MARKER-2 }");
    project.encrypt("values.yaml", ".", "smtp: { host: MARKER, port: 25 }");
    project.environment.clear();
    let ran = project
        .review("")
        .exits(0)
        .says("may have kept its value")
        .says("~ Secret default/made")
        .never_says("ENC[")
        .never_says("sops:");
    let lines = ["-   gone: (encrypted)", "+   new: (encrypted)", "+   kept: (encrypted)", "+       port: (encrypted)"];
    lines.iter().fold(ran, |ran, line| ran.says(line));

    project.write("a.yaml", secret("kept: MARKER"));
    project.shell("mv keys.yaml away.yaml").exits(0);
    project.review("").says("is no longer encrypted").says("keys.yaml cannot be read here").never_says("MARKER");
    project.shell("mv away.yaml keys.yaml").exits(0);

    project.edit("db.pass.word", "db.password");
    project.run("validate").exits(1).says("keys.yaml has no key `db.password`");
    project.write("keys.yaml", "db: { password: MARKER }");
    project.run("validate").exits(1).says("is not encrypted").never_says("MARKER");
}

#[test]
fn a_file_whose_names_are_encrypted_too_is_shown_by_its_keys() {
    let project = Project::new(&cluster(1, 0)).with_sops();
    project.commit();
    project.encrypt("a.yaml", ".", &secret("password: MARKER"));
    project.append("[stacks.a]\npath = 'a.yaml'\n");
    project.review("").exits(0).says("password: (encrypted)").says("the objects of a are not shown");
}

#[test]
fn an_encrypted_file_that_a_generator_takes_is_warned_of() {
    let project = Project::new(&cluster(1, 0)).with_sops().with_programs(&["kustomize"]);
    project.commit();
    project.append("[stacks.a]\npath = 'a'\n");
    project.encrypt("a/whole.yaml", ".", "password: MARKER");
    project.write("a/lines.env", "password=MARKER\n");
    project.shell("sops --encrypt --age \"$(age-keygen -y .bin/age.key)\" --in-place a/lines.env").exits(0);
    let generators =
        "[{ name: whole, files: [whole.yaml] }, { name: lines, envs: [lines.env] }, { name: plain, literals: [a=b] }]";
    for (field, kind) in [("secretGenerator", "Secret"), ("configMapGenerator", "ConfigMap")] {
        project.write(
            "a/kustomization.yaml",
            format!("generatorOptions: {{ disableNameSuffixHash: true }}\n{field}: {generators}"),
        );
        project.shell("git add a").exits(0);
        let warning = |name: &str| format!("{kind} default/{name} holds a file that SOPS has encrypted");
        project
            .review("--render")
            .exits(0)
            .says(&warning("whole"))
            .says(&warning("lines"))
            .never_says(&warning("plain"));
    }
}

#[test]
fn a_command_fetches_only_the_secrets_that_it_needs() {
    let fetch = |name: &str| format!("{{ command = ['sh', '-c', 'echo {name} >>fetched; echo value-of-{name}'] }}");
    // No server answers at this port, which ends each command once its secrets are fetched.
    let project = Project::new(&format!(
        "{}[charts.c]\nrepo = 'http://127.0.0.1:1'\nversion = '1.0.0'\nsecret_values.a = {}\n",
        cluster(1, 0)
            .replace("cp-1.example.com", "127.0.0.1:1")
            .replace("[nodes]", &format!("k3s.vpn-auth = {}\n[nodes]", fetch("node"))),
        fetch("chart")
    ));
    for (command, fetched) in [
        ("status", ""),
        ("kubeconfig", ""),
        ("snapshot list", ""),
        ("destroy", ""),
        ("snapshot restore a", "node\n"),
        ("plan", "node\nchart\n"),
    ] {
        project.write("fetched", "");
        project.run(command);
        assert_eq!(project.read("fetched"), fetched, "{command}");
    }
}
