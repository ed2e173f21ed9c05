//! A lab of its own for each test.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::bucket::Bucket;
use crate::kubectl::Kubectl;
use crate::support::{Project, Ran, VERSION, node, repository};

pub struct Lab {
    folder: TempDir,
}

/// What the labs have downloaded and built.
pub fn cache() -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or(std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    std::env::var_os("LAB_CACHE").map_or(cache.join("clusterplan-lab"), PathBuf::from)
}

/// The address of `h1`, `h2`…
pub fn address(host: usize) -> String {
    format!("10.77.0.{}", 10 + host)
}

/// Lines for the `[nodes]` table, which put these nodes on `h1`, `h2`… in order.
pub fn nodes_in_order(names: &[&str]) -> String {
    names.iter().zip(1..).map(|(name, host)| node(name, &address(host), "")).collect()
}

/// Polls, and fails only if the state never comes.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    loop {
        let asked = Instant::now();
        if holds() {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        // Asking takes the processor from what is waited for.
        std::thread::sleep((asked.elapsed() * 2).clamp(Duration::from_millis(300), Duration::from_secs(2)));
    }
}

impl Lab {
    pub fn up(hosts: usize) -> Self {
        let lab = Lab { folder: tempfile::Builder::new().prefix("lab").tempdir().unwrap() };
        lab.run(&["up", &hosts.to_string()]).exits(0);
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn script(&self) -> [String; 3] {
        [
            "env".into(),
            format!("LAB_DIR={}", self.folder.path().display()),
            repository().join("tests/lab/lab.sh").display().to_string(),
        ]
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        let [program, rest @ ..] = self.script();
        // kubectl is short-lived, so collecting its garbage only takes the processor from the hosts.
        Command::new(program)
            .env("GOGC", "400")
            .args(rest)
            .args(arguments)
            .stdin(Stdio::null())
            .output()
            .unwrap()
            .into()
    }

    pub fn bucket(&self) -> Bucket {
        Bucket::up([&self.script()[..], &["exec".into()]].concat(), &self.path("s3"), "10.77.0.1")
    }

    /// A program of this machine's, inside the lab's network.
    pub fn program(&self, path: &Path) -> Command {
        let [program, rest @ ..] = self.script();
        let mut command = Command::new(program);
        command.args(rest).arg("exec").arg(path).stdin(Stdio::null());
        command
    }

    /// Runs a script as root, without SSH, and returns what it printed.
    #[track_caller]
    pub fn on(&self, host: usize, script: &str) -> String {
        self.run(&["root", &format!("h{host}"), "sh", "-ec", script]).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn power(&self, verb: &str, host: usize) {
        self.run(&[verb, &format!("h{host}")]).exits(0);
    }

    /// The cluster file ends in its `[nodes]` table, which holds `nodes`.
    pub fn project(&self, nodes: &str) -> Project {
        let config = self.path("ssh_config");
        let mut project = Project::new(&format!(
            "[cluster]\nname = \"lab\"\nversion = \"{VERSION}\"\n\n[artifacts]\nmirror = \"http://10.77.0.1:8000\"\n\n\
             [defaults]\nssh.config = {config:?}\n\n[nodes]\n{nodes}"
        ));
        project.wrapper = [&self.script()[..], &["exec".into()]].concat();
        project
    }

    /// A clone whose SSH reaches none of these hosts.
    pub fn clone_cut_off_from(&self, hosts: &[usize], project: &Project) -> Project {
        let (clone, shared) = (project.fresh_clone(), self.path("ssh_config"));
        let addresses: Vec<_> = hosts.iter().map(|&host| address(host)).collect();
        let settings = std::fs::read_to_string(&shared).unwrap();
        clone.write("ssh_config", format!("Host {}\n  Port 1\nHost *\n{settings}", addresses.join(" ")));
        clone.edit(&format!("{shared:?}"), "\"ssh_config\"");
        clone
    }

    /// The real kubectl, with the kubeconfig that clusterplan gives.
    #[track_caller]
    pub fn kubectl<'a>(&'a self, project: &Project) -> Kubectl<'a> {
        Kubectl::with(self, "admin", &project.ok("kubeconfig").stdout)
    }

    /// The real kubectl lists that node through `clusterplan tunnel`.
    #[track_caller]
    pub fn check_tunnel(&self, project: &Project, node: &str) {
        let kubectl = Kubectl::with(self, "tunnel", &project.ok("kubeconfig --tunnel").stdout);
        let mut tunnel = project.command("tunnel").stdout(Stdio::null()).spawn().unwrap();
        eventually("kubectl gets through", || kubectl.run("get nodes").stdout.contains(node));
        tunnel.kill().unwrap();
        tunnel.wait().unwrap();
    }

    /// Where the real kubectl is.
    pub fn kubectl_folder(&self) -> PathBuf {
        cache().join("share/kube-1.34.3/bin")
    }

    /// Changes whenever the host's K3s is started.
    pub fn invocation(&self, host: usize) -> String {
        let id = self.on(host, "systemctl show k3s k3s-agent -p InvocationID --value");
        assert!(!id.is_empty());
        id
    }

    pub fn boot_ids(&self, hosts: usize) -> Vec<String> {
        (1..=hosts).map(|host| self.on(host, "cat /proc/sys/kernel/random/boot_id")).collect()
    }

    pub fn etcd_members(&self, host: usize) -> Vec<String> {
        let host = format!("h{host}");
        self.run(&["etcdctl", &host, "endpoint", "health", "--cluster"]).exits(0);
        let list = self.run(&["etcdctl", &host, "member", "list", "-w", "json"]).exits(0).json();
        let names = list["members"]
            .as_array()
            .unwrap()
            .iter()
            .map(|member| member["name"].as_str().unwrap().rsplit_once('-').unwrap().0.to_owned());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    /// Copies these files of the release from the mirror to `folder/VERSION/`.
    pub fn fetch_release(&self, project: &Project, folder: &str, files: &str) {
        let fetch = format!(
            "python3 -c 'import sys, urllib.request as it; it.urlretrieve(*sys.argv[1:])' http://10.77.0.1:8000/{VERSION}/$file $file"
        );
        project
            .shell(&format!(
                "mkdir -p {folder}/{VERSION}; cd {folder}/{VERSION}; for file in {files}; do {fetch}; done"
            ))
            .exits(0);
    }

    pub fn enable_ufw(&self, host: usize) {
        self.on(host, "apt-get install -qy ufw; ufw allow 22/tcp; ufw --force enable");
    }

    pub fn enable_firewalld(&self, host: usize) {
        self.on(host, "apt-get install -qy firewalld; systemctl restart firewalld; firewall-cmd --state");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("KEEP").is_some() {
            self.folder.disable_cleanup(true);
            eprintln!("The lab is still up, with LAB_DIR={}", self.folder.path().display());
        } else {
            self.run(&["down"]);
        }
    }
}
