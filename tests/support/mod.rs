//! Runs the built binary in a scratch folder, with an environment that holds nothing of the developer's.
#![allow(dead_code, reason = "each test binary uses a part")]

mod files;
mod plan;
pub mod programs;
pub mod tutorial;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

#[allow(unused_imports, reason = "each test binary uses a part")]
pub use self::files::{cluster, node, on_kubeadm, on_talos, with_defaults};
pub use self::plan::Plan;

pub const BINARY: &str = env!("CARGO_BIN_EXE_clusterplan");
pub const VERSION: &str = "v1.34.3+k3s1";
const MODEL: &str = ".clusterplan/simulator.json";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// A process that is killed when this is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

pub struct Project {
    folder: TempDir,
    /// A command that runs the rest of its arguments, such as inside the lab's network.
    pub wrapper: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Added to every command.
    pub flags: Vec<String>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.all().contains(words), "{words:?} is missing from:\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.all().contains(words), "{words:?} is in:\n{}", self.all());
        self
    }

    pub fn all(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON:\n{}", self.all()))
    }
}

impl Project {
    pub fn new(cluster_file: &str) -> Self {
        let is_kept = std::env::var_os("KEEP").is_some();
        let folder = tempfile::Builder::new().prefix("my clüster ").disable_cleanup(is_kept).tempdir().unwrap();
        let project = Project { folder, wrapper: Vec::new(), environment: BTreeMap::new(), flags: Vec::new() };
        project.set(cluster_file);
        project
    }

    pub fn simulated(cluster_file: &str) -> Self {
        Project { flags: vec!["--simulate".into()], ..Project::new(cluster_file) }
    }

    /// In the simulator.
    pub fn applied(cluster_file: &str) -> Self {
        let project = Project::simulated(cluster_file);
        project.apply();
        project
    }

    /// The same cluster file in another folder, with no state.
    pub fn fresh_clone(&self) -> Self {
        let (wrapper, environment, flags) = (self.wrapper.clone(), self.environment.clone(), self.flags.clone());
        Project { wrapper, environment, flags, ..Project::new(&self.read("cluster.toml")) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn set(&self, cluster_file: &str) {
        self.write("cluster.toml", cluster_file);
    }

    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) {
        let text = self.read("cluster.toml");
        assert!(text.contains(from), "{from:?} is not in:\n{text}");
        self.set(&text.replace(from, to));
    }

    pub fn append(&self, text: &str) {
        self.set(&(self.read("cluster.toml") + text));
    }

    /// Takes out the line that declares this node.
    pub fn remove(&self, node: &str) {
        let text = self.read("cluster.toml");
        self.edit(text.split_inclusive('\n').find(|line| line.starts_with(&format!("{node} = "))).unwrap(), "");
    }

    pub fn program(&self, program: &str) -> Command {
        let home = format!("HOME={}", self.folder.path().display());
        let mut words = self.wrapper.clone();
        words.extend(["env", "-i", "PATH=/usr/local/bin:/usr/bin:/bin", "USER=tester", &home].map(String::from));
        words.extend(self.environment.iter().map(|(name, value)| format!("{name}={value}")));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(program).current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments.split_whitespace()).args(&self.flags);
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Ran {
        self.run(arguments).exits(0)
    }

    /// `$CLUSTERPLAN` is the binary.
    pub fn shell(&self, script: &str) -> Ran {
        self.program("sh").arg("-ec").arg(format!("CLUSTERPLAN='{BINARY}'\n{script}")).output().unwrap().into()
    }

    #[track_caller]
    pub fn commit(&self) {
        self.shell("git init -q; git add -A; git -c user.name=tests -c user.email=tests@example.com commit -q --allow-empty -m edit").exits(0);
    }

    /// Applies, with consent to destroy, and checks that nothing is left to do.
    #[track_caller]
    pub fn apply(&self) -> Ran {
        let ran = self.ok("apply --yes --allow-destroy");
        self.ok("plan --detailed-exitcode");
        ran
    }

    /// The plan from the last commit to the working tree.
    pub fn review(&self, flags: &str) -> Ran {
        self.run(&format!("plan --against HEAD {flags}"))
    }

    pub fn plan(&self) -> Plan {
        self.plan_with("")
    }

    pub fn plan_with(&self, flags: &str) -> Plan {
        Plan(self.run(&format!("plan --format json {flags}")).json())
    }

    /// The simulator's machines and clusters.
    pub fn model(&self) -> Value {
        serde_json::from_str(&self.read(MODEL)).unwrap()
    }

    pub fn edit_model(&self, edit: impl FnOnce(&mut Value)) {
        let mut model = self.model();
        edit(&mut model);
        self.write(MODEL, model.to_string());
    }

    /// Undoes every `sim fail`. Unlike `sim set NODE healthy`, it starts no node.
    #[track_caller]
    pub fn clear_failures(&self) {
        self.shell(&format!(r#"sed -i 's/"failing":\[[^]]*\]/"failing":[]/' {MODEL}"#)).exits(0);
    }

    /// Every file under the folder, as one text to search for secrets. It leaves out `snapshots/`, where etcd's data
    /// rightly holds some, and `cache/`, whose downloads are large and may hold any word.
    pub fn all_files(&self, under: &str) -> String {
        let text = |entry: fs::DirEntry| match entry.file_name().to_str().unwrap() {
            name if !entry.file_type().unwrap().is_dir() => {
                String::from_utf8_lossy(&fs::read(self.path(under).join(name)).unwrap_or_default()).into_owned()
            }
            "snapshots" | "cache" => String::new(),
            name => self.all_files(&format!("{under}/{name}")),
        };
        fs::read_dir(self.path(under)).unwrap().map(Result::unwrap).map(text).collect()
    }
}
