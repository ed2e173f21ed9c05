//! No credential reaches an output, and what a reviewer needs does.

use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::outline::outline;
use serde_json::Value;

use crate::support::{Project, cluster, repository};

#[test]
fn the_labelled_set_has_no_leak_and_little_is_hidden_without_need() {
    let path = repository().join("fixtures/masking/cases.json");
    // The sign keeps forges from taking the invented tokens for real ones.
    let cases: Vec<Value> = serde_json::from_str(&std::fs::read_to_string(path).unwrap().replace('¦', "")).unwrap();
    let wrong = |label: &str| -> Vec<String> {
        let mistaken = cases.iter().filter(|case| case["label"] == label).filter_map(|case| {
            let shown: String = outline(&case["document"], &FingerprintKey::new(b""))
                .iter()
                .map(|line| format!("{}\n", line.shown))
                .collect();
            let value = case["value"].as_str().unwrap();
            // A part of a secret is a leak too.
            let has_part = value.as_bytes().windows(12).any(|part| shown.contains(&*String::from_utf8_lossy(part)));
            let is_wrong = if label == "secret" { shown.contains(value) || has_part } else { !shown.contains(value) };
            is_wrong.then(|| format!("{}: {value}\n{shown}", case["name"]))
        });
        mistaken.collect()
    };
    let (leaked, hidden) = (wrong("secret"), wrong("harmless"));
    assert!(cases.len() > 100);
    assert!(
        leaked.is_empty() && hidden.len() <= 5,
        "{} leak:\n{}\n{} are hidden:\n{}",
        leaked.len(),
        leaked.join("\n"),
        hidden.len(),
        hidden.join("\n")
    );
}

#[test]
fn a_credential_is_in_no_format_no_saved_plan_and_no_error() {
    let token = ["ghp", "_x7Kq2MARKERb9Zt4Lw8Nc1Vd6Hs3Jy5Pf0Ra"].concat();
    let hook = ["https://hooks.slack.com", "/services/T0/B0/MARKER"].concat();
    let tables = format!(
        "[charts.web]\nrepo = 'https://charts.example.com'\nversion = '1.0.0'\n\
         values = {{ notify = '{hook}', tls.key = 'MARKER', registry.auth = 'bWU6MARKER00', source = '{token}', \
         pair = {{ name = 'DB_PASSWORD', value = 'MARKER' }}, extra = \"- name: DB_PASSWORD\\n  value: MARKER\\n\", webhook.replicas = 7, secret.name = 'shown' }}\n"
    );
    let project = Project::applied(&cluster(1, 0));
    project.commit();
    project.append(&tables);
    project.edit("[nodes]", &format!("files.'/etc/agent.yaml'.content = \"env:\\n- name: DB_PASSWORD\\n  value: MARKER\\nurl: {hook}\\n\"\n[nodes]"));
    project.edit("[defaults]", &format!("[rollout]\ncheck = ['curl', '{hook}']\n[defaults]"));
    for format in ["text", "json", "markdown"] {
        project
            .review(&format!("--format {format}"))
            .exits(0)
            .says("replicas: 7")
            .says("name: shown")
            .says("rollout.check")
            .never_says("MARKER");
    }
    project.ok("plan --base HEAD --out saved").never_says("MARKER");
    assert!(!project.read("saved").contains("MARKER"));
    project.ok("apply saved").never_says("MARKER");

    let typos = ["pasword", "k3s.tkn", "tailscale.auth"].map(|key| format!("{key} = 'MARKER'"));
    for mistake in
        typos.into_iter().chain([format!("zone = '{token}!'"), "k3s = { tkn = 'MARKER', node-name = 'a' }".into()])
    {
        project.set(&cluster(1, 0).replace("[nodes]", &format!("{mistake}\n[nodes]")));
        project.run("validate").exits(1).says("cluster.toml:").never_says("MARKER");
    }
}

#[test]
fn neither_a_setting_nor_a_highlight_shows_what_a_diff_hides() {
    let chart = "[charts.once]\nrepo = 'https://example.com'\nversion = '1.0.0'\nbootstrap = true\n";
    let project = Project::new(&(cluster(1, 0) + chart));
    project.commit();
    project.append("values.pair = { name = 'DB_PASSWORD', value = 'MARKER' }\n[stacks.a]\npath = 'a.yaml'\n");
    project.write(
        "a.yaml",
        "{ apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: { name: a }, \
         webhooks: [{ name: w, clientConfig: { url: 'https://example.com/m?token=MARKER' }, rules: [{ resources: [pods] }] }] }",
    );
    project.review("").exits(0).says("w at example.com change pods").says("values.pair.value").never_says("MARKER");
}
