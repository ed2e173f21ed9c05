//! `plan --against --render`, with the real helm, kustomize and git, and a site on loopback.

use serde_json::{Value, json};

use crate::support::programs::Site;
use crate::support::{Project, cluster};

const LABELS: &str = "labels: { helm.sh/chart: \"web-{{ .Chart.Version }}\" }";

fn write_chart(project: &Project, version: &str) {
    let is_new = version != "1.0.0";
    let templates = [
        format!("{{ apiVersion: apps/v1, kind: Deployment, metadata: {{ name: web, {LABELS} }}, spec: {{ template: {{ spec: {{ containers: [{{ name: web, image: \"web:{version}\" }}] }} }} }} }}"),
        format!("{{ apiVersion: v1, kind: Service, metadata: {{ name: web, {LABELS} }} }}"),
        format!("{{ apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{ name: web, {LABELS} }}, rules: [{{ apiGroups: [''], resources: [pods], verbs: [get{}] }}] }}", if is_new { ", delete" } else { "" }),
        "{ apiVersion: v1, kind: ConfigMap, metadata: { name: random }, data: { a: \"{{ randAlphaNum 8 }}\" } }".into(),
        "{ apiVersion: v1, kind: ConfigMap, metadata: { name: settings }, data: { colour: \"{{ .Values.colour }}\", note: \"{{ (.Values.db).password }}\", kubernetes: \"{{ .Capabilities.KubeVersion.Minor }}\" } }".into(),
        "{ apiVersion: batch/v1, kind: Job, metadata: { name: migrate, annotations: { helm.sh/hook: pre-upgrade } } }".into(),
        if is_new { "" } else { "{ apiVersion: v1, kind: PersistentVolumeClaim, metadata: { name: data } }" }.into(),
    ];
    project.write("web/Chart.yaml", format!("apiVersion: v2\nname: web\nversion: {version}\n"));
    project.write("web/templates/all.yaml", templates.join("\n---\n"));
    let definition = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": "webs.example.com" }, "spec": { "group": version } });
    project.write("web/crds/web.yaml", definition.to_string());
}

fn publish(project: &Project, folder: &str) {
    for version in ["1.1.0", "1.0.0"] {
        write_chart(project, version);
        project.shell(&format!("helm package web --destination site/{folder}; helm repo index site/{folder}")).exits(0);
    }
}

fn changed(release: &Value) -> Vec<String> {
    let objects = release["objects"].as_array().unwrap().iter();
    objects
        .map(|object| {
            format!(
                "{} {}",
                object["change"].as_str().unwrap(),
                object["object"].as_str().unwrap().split([' ', '.']).next().unwrap()
            )
        })
        .collect()
}

#[test]
fn a_bump_shows_the_objects_that_helm_changes() {
    let project = Project::new("").with_programs(&["helm"]);
    publish(&project, "charts");
    let site = project.serve("127.0.0.1", "");
    for source in [format!("repo = '{}/charts'\nversion = '1.0.0'", site.url), "path = 'web'".into()] {
        write_chart(&project, "1.0.0");
        project.set(&format!("{}[charts.web]\n{source}\nvalues.colour = 'red'\n", cluster(1, 0)));
        project.commit();
        project.edit("'red'", "'blue'\nvalues.db.password = 'swordfish'");
        let edit = project.review("--render --format json").exits(0).json();
        assert_eq!(changed(&edit["stacks"][0]["release"]), ["change ConfigMap"]);
        project
            .review("--render")
            .says("colour: blue")
            .says("note: (hidden)")
            .never_says("swordfish")
            .says("kubernetes: \"34\"");

        project.set(
            &project
                .read("cluster.toml")
                .replace("'blue'\nvalues.db.password = 'swordfish'", "'red'")
                .replace("1.0.0", "1.1.0"),
        );
        write_chart(&project, "1.1.0");
        let requests = project.read("site/log");
        project.review("").exits(0).says("the objects of web are not shown").never_says("web:1.1.0");
        assert_eq!(project.read("site/log"), requests);

        let report = project.review("--render --format json").exits(0).json();
        let release = &report["stacks"][0]["release"];
        let expected = [
            "change Deployment",
            "change Role",
            "change CustomResourceDefinition",
            "change Service",
            "remove PersistentVolumeClaim",
        ];
        assert_eq!(changed(release), expected);
        assert_eq!(
            (&release["known_at_apply"], &report["summary"]["change"]),
            (&json!(["ConfigMap default/random"]), &json!(1))
        );
        let comment = project.review("--render --format markdown").stdout.replace('`', "");
        let above = comment.split("<details>").next().unwrap();
        for words in ["web:1.1.0 in place of web:1.0.0", "now gives delete for pods", "Helm won't apply"] {
            assert!(above.contains(words), "{words} in {above}");
        }
        assert!(
            comment.contains("migrate (pre-upgrade)")
                && comment.contains("Helm deletes data with")
                && !comment.contains("Nothing is wiped")
        );
        assert_eq!(comment.matches("helm.sh/chart: web-1.1.0").count(), 1, "{comment}");
    }
}

#[test]
fn neither_chance_nor_a_password_hides_what_a_chart_does() {
    let project = Project::new(&(cluster(1, 0) + "[charts.web]\npath = 'web'\n")).with_programs(&["helm"]);
    let file = "{ apiVersion: v1, kind: ConfigMap, metadata: { name: file }, \
                data: { a: \"drawn={{ randAlphaNum 8 }}\\nopen={{ .Values.open }}\\n{{ .Values.db.password }} {{ .Values.db.pin }}\" } }";
    let job = "{ apiVersion: batch/v1, kind: Job, metadata: { name: \"job-{{ randNumeric 9 }}\" } }";
    project.write("web/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    project.write("web/values.yaml", "{ open: false, db: { password: MARKER-1, pin: 987654321 } }");
    project.write("web/templates/a.yaml", [file, job].join("\n---\n"));
    project.commit();
    project.append("values = { open = true, password = 'cluster-admin' }\n");
    project.write("web/values.yaml", "{ open: false, db: { password: MARKER-2, pin: 987654321 } }");
    project.write(
        "web/templates/b.yaml",
        "{{ if .Capabilities.APIVersions.Has \"policy/v1/PodDisruptionBudget\" }}\n\
         { apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: { name: \"x-{{ randNumeric 9 }}\" }, \
           roleRef: { kind: ClusterRole, name: cluster-admin }, subjects: [{ kind: User, name: guest }] }\n{{ end }}",
    );
    project.shell("git add .").exits(0);
    let ran =
        project.review("--render --format json").exits(0).says("open=true").never_says("MARKER").never_says("87654321");
    let release = &ran.json()["stacks"][0]["release"];
    assert_eq!(changed(release), ["add ClusterRoleBinding", "change ConfigMap"]);
    assert_eq!(release["objects"][0]["highlights"][0]["topic"], "power");
    assert!(release["known_at_apply"].to_string().contains("Job.batch default/job-*"));
}

#[test]
fn a_chart_that_cannot_be_rendered_is_named_and_the_plan_goes_on() {
    let mut project = Project::new(&cluster(1, 0)).with_programs(&["helm"]);
    publish(&project, "private");
    let site = project.serve("127.0.0.1", "Authorization: Basic bWU6TUFSS0VS");
    project.commit();
    project.append(&format!("[charts.web]\nrepo = '{}/private'\nversion = '1.0.0'\n", site.url));
    project.review("--render").exits(0).says("the objects of the chart web are not shown").says("401");
    project.append("username = 'me'\npassword.command = ['touch', 'ran']\n");
    project.review("--render").exits(0).says("needs a login");
    assert!(!project.path("ran").exists());

    project.set(&(cluster(1, 0) + "[charts.web]\npath = 'web'\n"));
    project.write("web/values.schema.json", json!({ "$ref": format!("{}/schema.json", site.url) }).to_string());
    project.commit();
    project.write("web/untracked", "MARKER");
    project.write("web/templates/all.yaml", "{ apiVersion: v1, kind: ConfigMap, metadata: { name: a }, data: { a: \"{{ .Files.Get \"untracked\" | lower }}\" } }");
    project.review("--render").exits(0).says("git does not track").never_says("marker");
    project.shell("rm web/untracked").exits(0);
    project.review("--render").exits(0).says("+ ConfigMap default/a");
    assert!(!project.read("site/log").contains("schema.json"));
    project.environment.insert("PATH".into(), "/usr/bin:/bin".into());
    if project.shell("command -v helm").code != 0 {
        project.review("--render").exits(0).says("needs `helm`");
    }
    project.write(".bin/old/helm", "#!/bin/sh\necho v3.12.3+g3a31588\n");
    project.shell("chmod +x .bin/old/helm").exits(0);
    project.environment.insert("PATH".into(), format!("{}:/usr/bin:/bin", project.path(".bin/old").display()));
    project.review("--render").exits(0).says("needs `helm` 3.16 or later on PATH, and this one is v3.12.3");
}

fn map(name: &str) -> String {
    format!("{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: {name} }} }}\n")
}

/// With an empty kustomization, and a site that has the repository `base.git`. Returns that one's commit too.
fn with_remote_base(kustomization_of_base: &str) -> (Project, Site, String) {
    let mut project = Project::new(&(cluster(1, 0) + "[stacks.app]\npath = 'app'\n")).with_programs(&["kustomize"]);
    project.write("app/kustomization.yaml", "resources: []");
    project.make_certificates("127.0.0.1");
    project.environment.insert("SSL_CERT_FILE".into(), project.path("ca.pem").display().to_string());
    let site = project.serve("127.0.0.1", "");
    project.write("site/base.git/deploy/kustomization.yaml", kustomization_of_base.replace("SITE", &site.url));
    project.write("site/base.git/deploy/a.yaml", map("remote"));
    let commit = "git init -q; git add .; git -c user.name=tests -c user.email=tests@example.com commit -qm a; git rev-parse HEAD";
    let commit = project.shell(&format!("cd site/base.git; {commit}")).exits(0).stdout.trim().to_owned();
    project.commit();
    (project, site, commit)
}

#[test]
fn what_is_tracked_or_pinned_is_rendered() {
    let (project, site, commit) = with_remote_base("resources: [a.yaml]");
    project.write(&format!("site/{commit}/b.yaml"), map("file"));
    project.write("site/c.yaml", map("download"));
    project.write("base/kustomization.yaml", "configMapGenerator: [{ name: local, envs: [.env] }]");
    project.write("base/.env", "colour=red\n");
    let resources = format!("[../base, '{0}/base.git//deploy?ref={commit}', '{0}/{commit}/b.yaml']", site.url);
    project.write("app/kustomization.yaml", format!("namespace: shop\nresources: {resources}"));
    let sum = project.shell("git add .; sha256sum site/c.yaml").stdout;
    project.append(&format!("[stacks.web]\nurl = '{}/c.yaml'\nsha256 = '{}'\n", site.url, &sum[..64]));
    project.review("").exits(0).says("the objects of app, web are not shown");
    assert_eq!(project.read("site/log"), "");
    let ran = project.review("--render").exits(0).says("4 to add").says("colour: red").never_says("not shown");
    ["shop/remote", "shop/file", "default/download"]
        .iter()
        .fold(ran, |ran, name| ran.says(&format!("+ ConfigMap {name}")));

    project.write("app/kustomization.yaml", "resources: [../base, ../base/.env]");
    project.review("--render").exits(1).says("app does not build");
}

#[test]
fn a_strangers_kustomization_reaches_nothing_else() {
    let outside = Project::new("");
    outside.write("kustomization.yaml", "resources: [a.yaml]");
    outside.write("a.yaml", map("marker"));
    let (project, site, commit) = with_remote_base("resources: ['SITE/nested.yaml']");
    let (url, folder) = (&site.url, outside.path("").display().to_string());
    project.write(
        "app/plugin.yaml",
        format!("{{ apiVersion: builtin, kind: PatchTransformer, metadata: {{ name: a }}, path: '{url}/patch.yaml' }}"),
    );
    project.write("app/exec.yaml", "{ apiVersion: a/v1, kind: A, metadata: { name: a, annotations: { config.kubernetes.io/function: 'exec: { path: ./run }' } } }");
    project.write("app/run", format!("#!/bin/sh\ntouch '{folder}/ran'"));
    project.shell(&format!("chmod +x app/run; ln -s '{folder}' link")).exits(0);
    project.commit();
    project.write("app/untracked.env", "marker=1");
    let climb = "../".repeat(12) + &folder;
    for (kustomization, words) in [
        (format!("resources: ['{climb}']"), "outside"),
        (format!("Resources: ['{climb}']"), "outside"),
        (format!("reſources: ['{climb}']"), "not rendered"),
        (format!("resources: ['{folder}']"), "outside"),
        ("resources: [../link]".into(), "outside"),
        ("configMapGenerator: [{ name: a, files: [../.git/config] }]".into(), "outside"),
        ("configMapGenerator: [{ name: a, envs: [untracked.env] }]".into(), "git does not track it"),
        (format!("resources: ['{url}/base.git//deploy?ref=main']"), "pinned to a commit"),
        (format!("resources: ['{url}/a.yaml']"), "pinned to a commit"),
        (
            format!("resources: ['{}/base.git//deploy?ref={commit}']", url.replace("https", "http")),
            "pinned to a commit",
        ),
        (format!("resources: ['file://{folder}?ref={commit}']"), "pinned to a commit"),
        (format!("patches: [{{ path: '{url}/patch.yaml' }}]"), "pinned to a commit"),
        (format!("configMapGenerator: [{{ name: a, files: ['k={url}/a#: b'] }}]"), "pinned to a commit"),
        (format!("patchesStrategicMerge: [\"{url}/a#: b\\nkind: A\"]"), "pinned to a commit"),
        ("transformers: [plugin.yaml]".into(), "pinned to a commit"),
        ("generators: [exec.yaml]".into(), "plugin"),
        ("helmCharts: [{ name: a }]".into(), "`helmCharts`"),
    ] {
        project.write("app/kustomization.yaml", &kustomization);
        project.review("--render").says(words).never_says("marker");
        assert_eq!(project.read("site/log"), "", "{kustomization}");
    }
    assert!(!outside.path("ran").exists());
    project.write("app/kustomization.yaml", format!("resources: ['{url}/base.git//deploy?ref={commit}']"));
    project.review("--render").exits(0).says("nested.yaml is neither in the repository");
    assert!(!project.read("site/log").contains("nested"));
}

#[test]
fn the_programs_get_an_empty_home_and_environment() {
    let mut project =
        Project::new(&(cluster(1, 0) + "[stacks.app]\npath = 'app'\n[charts.web]\npath = 'web'\n")).with_programs(&[]);
    for program in ["helm", "kustomize"] {
        let record = project.path(&format!(".bin/{program}.seen"));
        project.write(
            &format!(".bin/{program}"),
            format!("#!/bin/sh\n{{ export -p; echo \"$HOME\"/.[a-z]*; }} >'{}'\n", record.display()),
        );
    }
    project.write("app/kustomization.yaml", "resources: []");
    project.write("web/Chart.yaml", "");
    project.write(".netrc", "");
    project.shell("chmod +x .bin/*").exits(0);
    project.commit();
    project.write("app/kustomization.yaml", "namespace: a");
    project.write("web/Chart.yaml", "a: 1");
    project.environment.extend(["TOKEN", "HELM_PLUGINS", "KUBECONFIG"].map(|name| (name.into(), "MARKER".into())));
    project.review("--render").exits(0);
    for program in ["helm", "kustomize"] {
        let seen = project.read(&format!(".bin/{program}.seen"));
        assert!(seen.contains("HOME=") && !seen.contains("MARKER") && !seen.contains(".netrc"), "{seen}");
    }
}
