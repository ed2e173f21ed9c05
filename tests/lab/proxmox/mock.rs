//! Runs the mock of Proxmox VE for a test, and gives it orders.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Project, repository};

pub const IMAGE: &str = "https://images.invalid/debian-12.qcow2";

pub struct Mock {
    process: RefCell<(Child, BufReader<ChildStdout>)>,
    folder: TempDir,
    pub url: String,
    pub fingerprint: String,
    pub token: String,
}

/// Those of the role that the manual has its reader make, so that the tests show them to be enough.
pub fn privileges() -> Vec<String> {
    let manual = std::fs::read_to_string(repository().join("docs/proxmox.md")).unwrap();
    let list = manual.split_once("--privs \"").unwrap().1.split_once('"').unwrap().0;
    list.split_whitespace().map(str::to_owned).collect()
}

impl Mock {
    /// `python` runs where the mock is to listen. `guests` is "lab", "talos", or "" for VMs that boot nothing.
    pub fn start(mut python: Command, address: &str, guests: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        python.args(["-Bm", "proxmox", address]).arg(folder.path()).arg(guests);
        python.current_dir(repository().join("tests/lab")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = python.spawn().unwrap();
        let (mut answers, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        answers.read_line(&mut line).unwrap();
        let hello: Value = serde_json::from_str(&line).expect("the mock starts");
        let mut mock = Mock {
            process: RefCell::new((child, answers)),
            folder,
            url: format!("https://{address}:{}", hello["port"]),
            fingerprint: hello["fingerprint"].as_str().unwrap().into(),
            token: String::new(),
        };
        mock.token = mock.grant(json!({ "/": privileges() }));
        mock
    }

    #[track_caller]
    pub fn order(&self, name: &str, arguments: Value) -> Value {
        let (child, answers) = &mut *self.process.borrow_mut();
        writeln!(child.stdin.as_ref().unwrap(), "{}", json!([name, arguments])).unwrap();
        let mut line = String::new();
        answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).unwrap();
        answer.get_mut("ok").unwrap_or_else(|| panic!("{name} {arguments}: {line}")).take()
    }

    /// Sets the token's privileges on each path, and returns it.
    pub fn grant(&self, acl: Value) -> String {
        self.order("token", json!({ "name": "clusterplan@pve!tests", "acl": acl })).as_str().unwrap().into()
    }

    /// As an administrator.
    #[track_caller]
    pub fn api(&self, request: &str, params: Value) -> Value {
        self.order("api", json!({ "request": request, "params": params }))
    }

    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("pve-root-ca.pem")
    }

    /// Publishes an image of 3 GiB, and returns the keys that name it.
    pub fn image(&self, url: &str) -> String {
        let checksum = self.order("publish", json!({ "url": url, "size": 3u64 << 30 }));
        format!("image = \"{url}\"\nchecksum = {checksum}\n")
    }

    /// The template `debian`, as people make one: protected, with a cloud-init drive and more sockets.
    pub fn template(&self, vmid: u32, node: &str, storage: &str) {
        self.image(IMAGE);
        let file = json!({ "content": "import", "filename": format!("{vmid}.qcow2"), "url": IMAGE });
        self.api(&format!("POST /nodes/{node}/storage/nas/download-url"), file);
        let options = json!({
            "vmid": vmid, "name": "debian", "sockets": 2, "vcpus": 2, "memory": 8192, "balloon": 8192, "protection": 1,
            "virtio0": format!("{storage}:0,import-from=nas:import/{vmid}.qcow2"), "efidisk0": format!("{storage}:1"),
            "ide2": format!("{storage}:cloudinit"), "net0": "virtio,bridge=vmbr1",
        });
        self.api(&format!("POST /nodes/{node}/qemu"), options);
        self.api(&format!("POST /nodes/{node}/qemu/{vmid}/template"), json!({}));
    }

    /// Attaches a volume as Proxmox's CSI driver does, and returns it. No VM has the number that owns it.
    pub fn attach_csi_volume(&self, vm: &Value) -> String {
        let volume = json!({ "vmid": 9999, "filename": format!("vm-9999-pvc-{}", vm["vmid"]), "size": "1G" });
        let volume = self.api(&format!("POST /nodes/{}/storage/local-lvm/content", text(&vm["node"])), volume);
        self.api(&format!("PUT {}/config", path(vm)), json!({ "scsi9": volume }));
        text(&volume).into()
    }

    /// The `[defaults.proxmox]` table, up to the keys that say what a VM is made from.
    pub fn table(&self) -> String {
        let (url, fingerprint) = (&self.url, &self.fingerprint);
        format!("[defaults.proxmox]\nurl = \"{url}\"\nfingerprint = \"{fingerprint}\"\ntoken.env = \"PROXMOX_TOKEN\"\n")
    }

    /// Gives the project the token, and an SSH key.
    pub fn admit(&self, project: &mut Project) {
        project.environment.insert("PROXMOX_TOKEN".into(), self.token.clone());
        project.shell("mkdir -p .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519").exits(0);
    }

    pub fn list(&self, what: &str) -> Vec<Value> {
        self.order("state", json!({}))[what].as_array().unwrap().clone()
    }

    pub fn vms_called(&self, name: &str) -> Vec<Value> {
        self.list("vms").into_iter().filter(|vm| vm["config"]["name"] == name).collect()
    }

    #[track_caller]
    pub fn vm(&self, name: &str) -> Value {
        let [vm] = self.vms_called(name).try_into().unwrap_or_else(|all| panic!("not one {name}: {all:#?}"));
        vm
    }

    /// Without the images, which stay.
    pub fn volumes(&self) -> Vec<String> {
        let all = self.list("volumes").into_iter().map(|volume| text(&volume["volid"]).to_owned());
        all.filter(|volume| !volume.contains(":import/")).collect()
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn path(vm: &Value) -> String {
    format!("/nodes/{}/qemu/{}", text(&vm["node"]), vm["vmid"])
}

impl Drop for Mock {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        drop(self.process.get_mut().0.wait());
    }
}
