//! Private charts and encrypted Secrets, with the real helm, sops, age and Debian's registry, on each distribution.

use std::process::Stdio;

use crate::kubeadm_lab::{KubeadmLab, NEW};
use crate::lab::{Lab, address, cache, eventually};
use crate::support::{Daemon, Project, Ran, node, repository};
use crate::talos_lab::TalosLab;

/// `me`, and its password `MARKER-login`.
const HTPASSWD: &str = "me:$2b$04$2QPpDd8trD4nbso1SC1E6uMy/a7NEU.nN6gkqVsOqTXVjCSq9ltfe";
const BASIC: &str = "Authorization: Basic bWU6TUFSS0VSLWxvZ2lu";
/// As `grep` takes them: `MARKER` as it is, and in base64 at each offset.
const SECRETS: &str = "-e MARKER -e TUFSS0VS -e 1BUktFU -e NQVJLRV";

/// The real kubectl, in the project's network, whichever lab that is.
struct Kubectl<'a>(&'a Project);

impl<'a> Kubectl<'a> {
    fn of(project: &'a Project) -> Self {
        project.write("site/kubeconfig", project.ok("kubeconfig").stdout);
        Kubectl(project)
    }

    fn run(&self, arguments: &str) -> Ran {
        let mut command = self.0.program(&cache().join("share/kube-1.34.3/bin/kubectl").display().to_string());
        command.arg("--kubeconfig=site/kubeconfig").args(arguments.split(' ')).output().unwrap().into()
    }

    #[track_caller]
    fn ok(&self, arguments: &str) -> String {
        self.run(arguments).exits(0).stdout
    }
}

/// With `hello` 1.0.0 and 1.1.0 behind a login, at `oci://GATEWAY:5001/charts` and in `site/private`.
fn publish(project: &Project, gateway: &str) -> Daemon {
    project.make_certificates(gateway);
    project.write("site/htpasswd", HTPASSWD);
    project.write(
        "site/registry.yaml",
        format!(
            "{{ version: 0.1, storage: {{ inmemory: {{}} }}, auth: {{ htpasswd: {{ realm: lab, path: site/htpasswd }} }}, \
               http: {{ addr: '{gateway}:5001', tls: {{ certificate: site/tls.pem, key: site/tls.key }} }} }}"
        ),
    );
    let mut command = project.program(&cache().join("kubeadm/debs/usr/bin/docker-registry").display().to_string());
    let registry = Daemon(
        command.args(["serve", "site/registry.yaml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    project.shell(&format!("cp -R '{}' hello", repository().join("tests/lab/helm/hello").display())).exits(0);
    let helm = "HOME=$PWD/site helm";
    let login =
        format!("echo $LOGIN | {helm} registry login {gateway}:5001 --ca-file ca.pem --username me --password-stdin");
    eventually("the registry answers", || project.shell(&login).code == 0);
    project
        .shell(&format!(
            "for version in 1.0.0 1.1.0; do
               helm package hello --version $version --destination site/private
               {helm} push site/private/hello-$version.tgz oci://{gateway}:5001/charts --ca-file ca.pem
             done
             helm repo index site/private"
        ))
        .exits(0);
    registry
}

/// Each program that clusterplan starts leaves its arguments in `arguments`, and each temporary file is under `tmp`.
fn with_witnesses(project: Project) -> Project {
    let mut project = project.with_sops().with_programs(&["helm", "kustomize"]);
    project.shell("mkdir tmp .bin/real; cd .bin; mv helm kustomize sops real").exits(0);
    for program in ["helm", "kustomize", "sops"] {
        let [record, real] =
            ["arguments", &format!(".bin/real/{program}")].map(|name| project.path(name).display().to_string());
        project.write(
            &format!(".bin/{program}"),
            format!("#!/bin/sh\necho {program} \"$@\" >>'{record}'\nexec '{real}' \"$@\"\n"),
        );
    }
    project.shell("chmod +x .bin/helm .bin/kustomize .bin/sops").exits(0);
    project.environment.insert("TMPDIR".into(), project.path("tmp").display().to_string());
    project.environment.insert("LOGIN".into(), "MARKER-login".into());
    project
}

/// Plans in each format and applies the saved plan, keeping all that is printed. Returns the text of the plan.
#[track_caller]
fn review_and_apply(project: &Project) -> String {
    let text = project.ok("plan --out saved").all();
    let shown = [
        "show saved --format json",
        "show saved --format markdown",
        "apply saved --allow-destroy -v",
        "plan --detailed-exitcode",
        "history",
    ];
    let printed: String = shown.iter().map(|command| project.ok(command).all()).collect();
    project.write("printed", text.clone() + &printed);
    project.shell(&format!("grep -r {SECRETS} printed saved arguments tmp .clusterplan")).exits(1);
    text
}

fn a_chart_goes_through_its_life(project: &Project, kubectl: &Kubectl<'_>, gateway: &str) {
    let _registry = publish(project, gateway);
    let site = project.serve(gateway, BASIC);
    let nodes = project.read("cluster.toml");
    project.encrypt("values.yaml", "^password$", "password: MARKER-value\ngreeting: hey");
    project.append(&format!(
        "[charts.hello]\nrepo = 'oci://{gateway}:5001/charts'\nversion = '1.0.0'\nnamespace = 'greet'\nusername = 'me'\n\
         password = {{ env = 'LOGIN' }}\nca_file = 'ca.pem'\nvalues_files = ['values.yaml']\n"
    ));
    let data = |namespace: &str| {
        kubectl.run(&format!("-n {namespace} get configmap hello-hello -o jsonpath={{.data.version}}/{{.data.greeting}}/{{.data.password}}")).stdout
    };
    assert!(review_and_apply(project).contains("+ ConfigMap greet/hello-hello"));
    assert_eq!(data("greet"), "1.0.0/hey/MARKER-value");
    assert!(kubectl.ok("-n greet get secrets -l owner=helm,status=deployed").contains("sh.helm.release.v1.hello"));

    // A bump, from a repository of the other kind, with a secret value rotated.
    project.edit(&format!("oci://{gateway}:5001/charts"), &format!("{}/private", site.url));
    project.edit("1.0.0", "1.1.0");
    project.encrypt("values.yaml", "^password$", "password: MARKER-rotated\ngreeting: hey");
    let plan = review_and_apply(project);
    assert!(plan.contains("~ ConfigMap greet/hello-hello") && plan.contains("+   password: (hidden)"), "{plan}");
    assert_eq!(data("greet"), "1.1.0/hey/MARKER-rotated");

    // What a person does to the release is shown. It then makes an upgrade fail, which is tried again.
    kubectl.ok("-n greet patch configmap hello-hello -p {\"immutable\":true,\"data\":{\"greeting\":\"yo\"}}");
    project
        .ok("plan --detailed-exitcode")
        .says("`data.greeting` changed by kubectl-patch")
        .says("`immutable` added by");
    project.append("values.greeting = 'ho'\n");
    project.run("apply --yes").exits(1).says("nothing was uninstalled").says("immutable").never_says("MARKER");
    kubectl.ok("-n greet delete configmap hello-hello");
    assert!(review_and_apply(project).contains("finish the last apply"));
    assert_eq!(data("greet"), "1.1.0/ho/MARKER-rotated");

    project.set(&format!("{nodes}[charts.hello]\npath = 'hello'\nnamespace = 'other'\n"));
    assert!(review_and_apply(project).contains("is a reinstall"));
    assert_eq!([data("greet"), data("other")], ["", "0.0.0/hi/"]);

    project.set(&nodes);
    project.run("apply --yes").exits(1).says("--allow-destroy");
    review_and_apply(project);
    assert_eq!((data("other"), kubectl.ok("get secrets -A -l owner=helm -o name")), Default::default());
}

fn an_encrypted_secret_goes_through_its_life(project: &Project, kubectl: &Kubectl<'_>) {
    let nodes = project.read("cluster.toml");
    let write = |version: &str| {
        let object = |kind, name, key| {
            format!(
                "{{ apiVersion: v1, kind: {kind}, metadata: {{ name: {name} }}, {key}: {{ note: MARKER-{name}-{version} }} }}"
            )
        };
        project.encrypt(
            "plain/a.yaml",
            "^(stringD|d)ata$",
            &[object("Secret", "file", "stringData"), object("ConfigMap", "map", "data")].join("\n---\n"),
        );
        project.encrypt("built/a.yaml", "^stringData$", &object("Secret", "built", "stringData"));
        project.encrypt("keys.yaml", ".", &format!("db: {{ note: MARKER-made-{version} }}"));
    };
    let value =
        |name: &str| kubectl.run(&format!("get secret {name} -o go-template={{{{.data.note|base64decode}}}}")).stdout;
    project.write("built/kustomization.yaml", "namespace: default\nresources: [a.yaml]\n");
    project.append("[stacks.secrets]\npath = ['plain', 'built']\nsecrets.made.data.note = { sops = 'keys.yaml', key = 'db.note' }\n");
    for (version, summary) in [("1", "4 to add"), ("2", "4 to change")] {
        write(version);
        assert!(review_and_apply(project).contains(summary));
        ["file", "built", "made"].iter().for_each(|name| assert_eq!(value(name), format!("MARKER-{name}-{version}")));
    }
    project.shell("mv .bin/age.key .bin/away").exits(0);
    project.run("apply --yes").exits(1).says("no key here decrypts it").never_says("start  ");
    project.shell("mv .bin/away .bin/age.key").exits(0);
    // The value that leaves is known only to the cluster.
    project.write("plain/a.yaml", "{ apiVersion: v1, kind: ConfigMap, metadata: { name: map }, data: { note: open } }");
    assert!(review_and_apply(project).contains("+   note: open"));
    project.set(&nodes);
    review_and_apply(project);
    assert_eq!(["file", "built", "made"].map(value), ["", "", ""]);
}

#[test]
fn on_k3s() {
    let lab = Lab::up(1);
    let project = with_witnesses(lab.project(&node("cp-1", &address(1), "")));
    project.apply();
    let kubectl = Kubectl::of(&project);
    a_chart_goes_through_its_life(&project, &kubectl, "10.77.0.1");
    an_encrypted_secret_goes_through_its_life(&project, &kubectl);
}

#[test]
fn on_kubeadm_where_a_release_is_also_adopted() {
    let kubeadm = KubeadmLab::up(1);
    let project = with_witnesses(kubeadm.project(NEW, &["cp-1"]));
    project.apply();
    let kubectl = Kubectl::of(&project);
    a_chart_goes_through_its_life(&project, &kubectl, "10.77.0.1");
    an_encrypted_secret_goes_through_its_life(&project, &kubectl);

    let helm =
        |arguments: &str| project.shell(&format!("helm --kubeconfig site/kubeconfig {arguments}")).exits(0).stdout;
    helm("install hello hello --set greeting=theirs");
    let uid = || kubectl.ok("get configmap hello-hello -o jsonpath={.metadata.uid}");
    let former = uid();
    project.append("[charts.hello]\npath = 'hello'\n");
    let plan = review_and_apply(&project);
    assert!(plan.contains("adopted in place") && plan.contains("-   greeting: theirs"), "{plan}");
    assert_eq!(uid(), former);

    // A run that is killed in a hook leaves its revision pending.
    let hook = "{ apiVersion: batch/v1, kind: Job, metadata: { name: hook, annotations: { helm.sh/hook: pre-upgrade } }, spec: { suspend: true, \
                template: { spec: { restartPolicy: Never, containers: [{ name: a, image: lab.invalid/a }] } } } }";
    project.write("hello/templates/hook.yaml", hook);
    let (mut apply, _log) = crate::kills::run_until(&project, "apply --yes", "running helm");
    eventually("the hook runs", || kubectl.run("get job hook").code == 0);
    project.shell(&format!("pkill -KILL -P {0} helm; kill -KILL {0}", apply.id()));
    apply.wait().unwrap();
    assert!(helm("list --pending").contains("pending-upgrade"));
    project.shell("rm hello/templates/hook.yaml").exits(0);
    project.apply();
    assert!(helm("list").contains("deployed"));

    project.shell("rm .bin/helm").exits(0);
    project.append("values.greeting = 'ho'\n");
    project.run("apply --yes").exits(1).says("needs `helm`").never_says("start  ");
}

#[test]
fn on_talos_whose_bundle_is_encrypted_too() {
    let lab = TalosLab::up(0, 1);
    let nodes = "secrets.file = 'secrets.yaml'\n[nodes]\ncp-1 = { role = 'server', host = '10.88.0.51', talos.disk = '/dev/sda' }\n";
    let project = with_witnesses(lab.project(nodes));
    project.edit("10.88.0.11", "10.88.0.51");
    project.encrypt("secrets.yaml", ".", &project.shell("talosctl gen secrets; cat secrets.yaml").exits(0).stdout);
    project.apply();
    let kubectl = Kubectl::of(&project);
    a_chart_goes_through_its_life(&project, &kubectl, "10.88.0.1");
    an_encrypted_secret_goes_through_its_life(&project, &kubectl);
}
