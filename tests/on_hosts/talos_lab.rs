//! A lab of Metal3 and Talos stand-ins for each test.

use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::bucket::Bucket;
use crate::support::{Project, Ran, repository};

pub struct TalosLab {
    folder: TempDir,
}

impl TalosLab {
    pub fn up(managed: usize, in_maintenance: usize) -> Self {
        let lab = TalosLab { folder: tempfile::Builder::new().prefix("talos").tempdir().unwrap() };
        lab.run(&["up", &managed.to_string(), &in_maintenance.to_string()]).exits(0);
        lab
    }

    fn script(&self) -> Vec<String> {
        let script = repository().join("tests/lab/talos/lab.sh");
        vec!["env".into(), format!("LAB_DIR={}", self.folder.path().display()), script.display().to_string()]
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Command::new("env").args(self.script()).args(arguments).stdin(Stdio::null()).output().unwrap().into()
    }

    /// `rest` follows the `[talos]` table's version.
    pub fn project(&self, rest: &str) -> Project {
        let mut project = Project::new(&format!(
            "[cluster]\nname = \"lab\"\ndistribution = \"talos\"\nversion = \"v1.33.5\"\nendpoint = \"10.88.0.11\"\n\n\
             [talos]\nversion = \"v1.12.6\"\ntimeout = \"4m\"\n{rest}"
        ));
        project.wrapper = [self.script(), vec!["exec".into()]].concat();
        // A test starts talosctl hundreds of times, and this saves a third of each start.
        project.environment.extend([("GOGC".into(), "off".into()), ("GOMAXPROCS".into(), "1".into())]);
        self.choose_talosctl(&mut project, "1.12");
        project
    }

    /// 1.12 is the real one, and has no stand-in before it in `PATH`.
    pub fn choose_talosctl(&self, project: &mut Project, minor: &str) {
        let folder = self.folder.path().display();
        project
            .environment
            .insert("PATH".into(), format!("{folder}/state/talosctl-{minor}:{folder}/bin:/usr/bin:/bin"));
    }

    pub fn bucket(&self) -> Bucket {
        Bucket::up([self.script(), vec!["exec".into()]].concat(), &self.folder.path().join("s3"), "127.0.0.1")
    }

    /// Servers `cp-1`… on `bm-1`…, and a pool of workers. The file ends in the pool's table.
    pub fn on_metal3(&self, servers: usize, workers: usize) -> Project {
        let servers = (1..=servers).map(|n| format!("cp-{n} = {{ role = \"server\", metal3.host = \"bm-{n}\" }}\n"));
        self.project(&format!(
            "[management]\nkubeconfig = {:?}\nnamespace = \"metal3\"\n\n[defaults]\nprovider = \"metal3\"\n\
             metal3.image = \"http://images.invalid/v1.12.6/openstack-amd64.raw\"\nmetal3.checksum = \"{}\"\n\n\
             [nodes]\n{}\n[pools.w]\nrole = \"agent\"\ncount = {workers}\nmetal3.selector.rack = \"a\"\n",
            self.folder.path().join("management.kubeconfig"),
            "0".repeat(64),
            servers.collect::<String>()
        ))
    }

    /// kubectl, in the management cluster.
    #[track_caller]
    pub fn manage(&self, arguments: &str) -> String {
        let config = self.folder.path().join("management.kubeconfig");
        let start = ["exec", "kubectl", "--kubeconfig", config.to_str().unwrap(), "--namespace=metal3"];
        self.run(&start.into_iter().chain(arguments.split_whitespace()).collect::<Vec<_>>()).exits(0).stdout
    }

    pub fn claims(&self) -> Vec<String> {
        let names = self.manage("get bmh -o jsonpath={.items[*].spec.consumerRef.name}");
        names.split_whitespace().map(str::to_owned).collect()
    }

    /// Nothing of ours is left on any host, and each is off.
    #[track_caller]
    pub fn assert_released(&self) {
        let hosts: Value = serde_json::from_str(&self.manage("get bmh -o json")).unwrap();
        for host in hosts["items"].as_array().unwrap() {
            let is_off = host["status"]["poweredOn"] == false && host["status"]["provisioning"]["state"] == "available";
            assert!(is_off && !host.to_string().contains("clusterplan") && host["spec"]["image"].is_null(), "{host}");
        }
        assert_eq!(self.manage("get secrets -o name"), "secret/lab-talos-secrets\n");
    }

    pub fn events(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.folder.path().join("events.jsonl")).unwrap();
        text.lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The hosts to which this has happened, from the event at `since` on.
    pub fn hosts_that(&self, what: &str, since: usize) -> Vec<String> {
        let events = self.events().into_iter().skip(since).filter(|event| event["what"] == what);
        events.map(|event| event["host"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for TalosLab {
    fn drop(&mut self) {
        self.run(&["down"]);
    }
}
