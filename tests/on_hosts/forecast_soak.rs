//! Scores the forecast against the real scheduler, on generated mixes of workloads.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::kubeadm_lab::{KubeadmLab, NEW};
use crate::kubectl::Kubectl;
use crate::lab::{Lab, eventually};
use crate::support::{Daemon, Project};

const AGENTS: [&str; 4] = ["w-1", "w-2", "w-3", "w-4"];
const WORKLOADS: usize = 6;
const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Default)]
struct Pods {
    /// By uid.
    all: BTreeMap<String, Value>,
    /// For each workload, the fewest ready replicas since this was cleared.
    least: BTreeMap<String, usize>,
}

fn has_condition(pod: &Value, field: &str, value: &str, name: &str) -> bool {
    pod["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|found| found["type"] == name && found[field] == value)
}

fn is_ready(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null() && has_condition(pod, "status", "True", "Ready")
}

impl Pods {
    fn ready(&self, app: &str) -> usize {
        self.all.values().filter(|pod| pod["metadata"]["labels"]["app"] == app && is_ready(pod)).count()
    }
}

/// Follows every change of the pods in the namespace `default`, in order.
struct Watch {
    pods: Arc<Mutex<Pods>>,
    _kubectl: Daemon,
}

impl Watch {
    fn start(lab: &Lab, project: &Project, kubectl: &Kubectl<'_>) -> Self {
        let mut command = project.program(&lab.kubectl_folder().join("kubectl").display().to_string());
        command.arg("--kubeconfig").arg(&kubectl.config).args([
            "get",
            "--raw",
            "/api/v1/namespaces/default/pods?watch=true",
        ]);
        let (mut kubectl, pods) = (command.stdout(Stdio::piped()).spawn().unwrap(), Arc::<Mutex<Pods>>::default());
        let (lines, shared) = (BufReader::new(kubectl.stdout.take().unwrap()).lines(), Arc::clone(&pods));
        std::thread::spawn(move || {
            for event in lines.map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok()) {
                let (pod, mut pods) = (&event["object"], shared.lock().unwrap());
                let [uid, app] = [&pod["metadata"]["uid"], &pod["metadata"]["labels"]["app"]]
                    .map(|text| text.as_str().unwrap().to_owned());
                match event["type"] == "DELETED" {
                    true => pods.all.remove(&uid),
                    false => pods.all.insert(uid, pod.clone()),
                };
                let ready = pods.ready(&app);
                pods.least.entry(app).and_modify(|least| *least = ready.min(*least));
            }
        });
        Watch { pods, _kubectl: Daemon(kubectl) }
    }

    fn until(&self, what: &str, holds: impl Fn(&Pods) -> bool) {
        eventually(what, || holds(&self.pods.lock().unwrap()));
    }
}

/// The objects of one workload, and its number of replicas. Each has up to two of the scheduler's rules, and may have a budget.
fn generate(name: &str, other: &str, random: &mut TestRng) -> (Vec<Value>, usize) {
    let replicas = [1, 1, 1, 1, 2, 2, 3, 4][random.random_range(0..8)];
    let (labels, mut objects) = (json!({ "app": name }), Vec::new());
    let selector = json!({ "matchLabels": labels });
    let mut container = json!({ "name": "a", "image": "10.77.0.1:5000/busybox:1", "command": ["sleep", "9999"] });
    let mut pod = json!({ "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false });
    let mut workload = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name, "labels": labels },
        "spec": { "replicas": replicas, "selector": selector } });
    let near = |app: &str| json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": HOSTNAME });
    for _ in 0..2 {
        match random.random_range(0..14) {
            0 => pod["nodeSelector"] = json!({ "rack": if random.random() { "a" } else { "b" } }),
            1 => pod["tolerations"] = json!([{ "key": "batch", "operator": "Exists" }]),
            2 => {
                pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                    json!([near(name)])
            }
            3 => {
                let term = json!({ "weight": 100, "podAffinityTerm": near(name) });
                pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = json!([term]);
            }
            4 => {
                pod["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = json!([near(other)])
            }
            5 => {
                let key = if random.random() { HOSTNAME } else { "rack" };
                pod["topologySpreadConstraints"] = json!([{ "maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule",
                    "nodeTaintsPolicy": if key == HOSTNAME { "Honor" } else { "Ignore" }, "labelSelector": selector }]);
            }
            6 => container["ports"] = json!([{ "containerPort": 80, "hostPort": 8080 }]),
            7 => {
                container["resources"] =
                    json!({ "requests": { "cpu": format!("{}m", [300, 700, 1100][random.random_range(0..3)]) } })
            }
            8 => {
                container["startupProbe"] = json!({ "exec": { "command": ["true"] }, "initialDelaySeconds": 4, "periodSeconds": 2, "timeoutSeconds": 20 })
            }
            9 if objects.is_empty() => {
                let storage = json!({ "storage": "1Mi" });
                let claim = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": name, "resources": { "requests": storage } });
                workload["kind"] = json!("StatefulSet");
                workload["spec"]["podManagementPolicy"] = json!("Parallel");
                workload["spec"]["volumeClaimTemplates"] = json!([{ "metadata": { "name": "data" }, "spec": claim }]);
                objects.extend((0..replicas).map(|number| {
                    let term = json!({ "matchExpressions": [{ "key": HOSTNAME, "operator": "In", "values": [AGENTS[random.random_range(0..3)]] }] });
                    json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": format!("{name}-{number}"), "labels": labels },
                        "spec": { "accessModes": ["ReadWriteOnce"], "storageClassName": name, "capacity": storage, "hostPath": { "path": "/tmp" },
                            "claimRef": { "namespace": "default", "name": format!("data-{name}-{number}") },
                            "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } } })
                }));
            }
            _ => {}
        }
    }
    if replicas > 1 && random.random_range(0..3) == 0 {
        objects.push(json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": name, "labels": labels },
            "spec": { "maxUnavailable": 1, "selector": selector } }));
    }
    pod["containers"] = json!([container]);
    workload["spec"]["template"] = json!({ "metadata": { "labels": labels }, "spec": pod });
    objects.push(workload);
    (objects, replicas)
}

#[derive(Debug, Default)]
struct Score {
    workloads: usize,
    went_down: usize,
    alarms: usize,
    false_alarms: usize,
    unknown: usize,
    blocks: usize,
    /// Each time that reality was worse than the forecast.
    misses: Vec<String>,
}

struct Trial<'a> {
    lab: &'a Lab,
    project: &'a Project,
    kubectl: Kubectl<'a>,
    score: Score,
    /// What the last applies printed.
    log: String,
}

impl Trial<'_> {
    fn mix(&mut self, seed: u16) {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(16));
        let watch = Watch::start(self.lab, self.project, &self.kubectl);
        let names: Vec<_> = (0..WORKLOADS).map(|number| format!("m{seed}-{number}")).collect();
        let (objects, replicas): (Vec<_>, Vec<_>) =
            names.iter().map(|name| generate(name, &names[0], &mut random)).unzip();
        self.kubectl.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": objects.concat() }));
        let has_settled = |pod: &Value| is_ready(pod) || has_condition(pod, "reason", "Unschedulable", "PodScheduled");
        // A pod that waits for a claim or for another pod is unschedulable only at first.
        for pause in [3, 0] {
            watch.until("the pods have settled", |pods| {
                pods.all.len() == replicas.iter().sum::<usize>() && pods.all.values().all(has_settled)
            });
            std::thread::sleep(std::time::Duration::from_secs(pause));
        }
        let before: BTreeMap<_, _> =
            names.iter().map(|name| (name.clone(), watch.pods.lock().unwrap().ready(name))).collect();
        watch.pods.lock().unwrap().least = before.clone();

        let (placement, misses) = (self.kubectl.ok("get pods -o wide"), self.score.misses.len());
        let agent = random.random_range(0..3);
        let (event, forecast) = match seed % 3 {
            0 => ("a drain", self.reboot(&AGENTS[agent..=agent], 1)),
            1 => ("a rolling reboot", self.reboot(&AGENTS, random.random_range(1..=2))),
            _ => ("a lost node", self.lose(agent, &watch)),
        };
        let least = watch.pods.lock().unwrap().least.clone();
        for (name, ready) in before.iter().filter(|(_, ready)| **ready > 0) {
            let own = forecast.iter().filter(|application| application["name"] == **name);
            let harm = |application: &&Value| {
                (application["effect"] != "blocks", application["least_ready"].as_u64().unwrap_or(u64::MAX))
            };
            let said = own.min_by_key(harm).unwrap_or(&Value::Null);
            let line = format!(
                "{name} in {event}: {ready} ready, then {}; {} {} {}",
                least[name], said["effect"], said["least_ready"], said["reason"]
            );
            println!("{line}");
            self.score.add(said, *ready, least[name], line);
        }
        if self.score.misses.len() > misses {
            println!("{placement}{}", self.log);
        }
        self.kubectl.ok("delete deployments,statefulsets,pdb,pvc,pv -l app --wait=false");
        watch.until("the pods are gone", |pods| pods.all.is_empty());
    }

    /// A budget that is forecast to block is deleted once it has, as a person would.
    fn reboot(&mut self, nodes: &[&str], width: usize) -> Vec<Value> {
        let (file, flags) = (self.project.read("cluster.toml"), format!("--reboot --only {}", nodes.join(",")));
        self.project.append(&format!("[rollout]\nmax_unavailable = {width}\ndrain_timeout = '45s'\n"));
        let project = self.project;
        let plan = || {
            project.ok(&format!("plan --format json {flags}")).json()["impact"]["applications"]
                .as_array()
                .unwrap()
                .clone()
        };
        let mut forecast = plan();
        let first = self.project.run(&format!("apply --yes {flags}"));
        self.log = first.all();
        if first.code != 0 {
            let blocking = forecast.iter().filter(|application| application["effect"] == "blocks");
            let names: Vec<_> = blocking.map(|application| application["name"].as_str().unwrap()).collect();
            if !names.iter().any(|name| first.stderr.contains(name)) {
                self.score.misses.push(format!(
                    "no block was forecast: {}",
                    first.stderr.lines().rfind(|line| line.contains("failed:")).unwrap_or_default()
                ));
            }
            self.kubectl
                .ok(&format!("delete pdb {}", if names.is_empty() { "-l app".into() } else { names.join(" ") }));
            // The rest is another plan, with an order and a forecast of its own.
            forecast.extend(plan());
            self.log += &self.project.ok(&format!("apply --yes {flags}")).all();
        }
        self.project.set(&file);
        forecast
    }

    fn lose(&self, agent: usize, watch: &Watch) -> Vec<Value> {
        let answer = self.project.ok(&format!("what-if --format json --lose {}", AGENTS[agent])).json();
        self.lab.power("stop", agent + 2);
        let is_left = |pod: &Value| pod["spec"]["nodeName"] == AGENTS[agent] && is_ready(pod);
        watch.until("Kubernetes has seen the loss", |pods| !pods.all.values().any(is_left));
        self.lab.power("start", agent + 2);
        eventually("the node is back", || self.project.run("status").code == 0);
        answer["scenarios"][0]["applications"].as_array().unwrap().clone()
    }
}

impl Score {
    fn add(&mut self, said: &Value, ready: usize, least: usize, line: String) {
        let effect = said["effect"].as_str().unwrap_or("up");
        let stated = if effect == "up" { ready } else { said["least_ready"].as_u64().unwrap_or(0) as usize };
        self.workloads += 1;
        self.went_down += usize::from(least == 0);
        self.alarms += usize::from(["down", "degraded"].contains(&effect));
        self.false_alarms += usize::from((effect == "down" && least > 0) || (effect == "degraded" && least == ready));
        self.unknown += usize::from(effect == "unknown");
        self.blocks += usize::from(effect == "blocks");
        self.misses.extend((least < stated && effect != "blocks").then_some(line));
    }
}

#[test]
fn the_forecast_holds_on_kubeadm() {
    let kubeadm = KubeadmLab::up(5);
    let project = kubeadm.project(NEW, &[&["cp-1"], &AGENTS[..]].concat());
    project.edit("[nodes]", "server.taints = ['node-role.kubernetes.io/control-plane:NoSchedule']\nserver.args.controller_manager.node-monitor-grace-period = '25s'\n[nodes]");
    for (host, settings) in [
        (12, "labels.rack = 'a'"),
        (13, "labels.rack = 'a'"),
        (14, "labels.rack = 'b'"),
        (15, "labels.rack = 'b', taints = ['batch:NoSchedule']"),
    ] {
        project.edit(&format!("10.77.0.{host}\""), &format!("10.77.0.{host}\", {settings}"));
    }
    project.apply();
    let mut trial = Trial {
        lab: &kubeadm.lab,
        project: &project,
        kubectl: kubeadm.lab.kubectl(&project),
        score: Score::default(),
        log: String::new(),
    };
    let first = std::env::var("LAB_SEED").map_or(0, |seed| (seed.parse::<u16>().unwrap() - 1) * 30);
    let chosen = std::env::var("LAB_MIXES").ok().map(|list| list.split(',').map(|mix| mix.parse().unwrap()).collect());
    for seed in chosen.unwrap_or(Vec::from_iter(first..first + 30)) {
        trial.mix(seed);
        println!("{:?}", trial.score);
    }
    let Score { workloads, went_down, alarms, false_alarms, unknown, misses, .. } = trial.score;
    assert!(misses.is_empty(), "{misses:#?}");
    assert!(4 * went_down >= workloads && 10 * false_alarms <= alarms && 20 * unknown <= workloads);
}
