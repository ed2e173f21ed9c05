//! A lab with a hypervisor: real libvirt and QEMU.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::lab::Lab;
use crate::support::{Project, Ran, repository};

/// Its address in the lab, where it takes a login as a user who has no sudo.
pub const HYPERVISOR: &str = "10.77.0.1";

/// Counts virsh's calls that change something. At the one that `$HOME/fatal` numbers, it kills the apply and its script.
const FATAL_VIRSH: &str = r#"#!/bin/sh
case "$*" in *" --set "* | *" define "* | *vol-create* | *vol-upload* | *vol-resize* | *vol-delete* | *start\ * | *destroy* | *undefine*)
    echo "$4" >>"$HOME/calls"
    [ "$(wc -l <"$HOME/calls")" != "$(cat "$HOME/fatal")" ] || kill -KILL "$APPLY" 0 ;;
esac
PATH=${PATH#*:} exec virsh "$@"
"#;

pub struct LibvirtLab {
    pub lab: Lab,
}

impl LibvirtLab {
    pub fn up() -> Self {
        let lab = LibvirtLab { lab: Lab::up(1) };
        lab.run(&["up"]).exits(0);
        lab
    }

    fn script(&self) -> Vec<String> {
        let script = repository().join("tests/lab/libvirt/lab.sh");
        vec!["env".into(), format!("LAB_DIR={}", self.lab.path("").display()), script.display().to_string()]
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        Command::new("env").args(self.script()).args(arguments).stdin(Stdio::null()).output().unwrap().into()
    }

    /// Runs a script on the hypervisor, and returns what it printed.
    #[track_caller]
    pub fn on(&self, script: &str) -> String {
        self.run(&["exec", "sh", "-ec", script]).exits(0).stdout.trim().to_owned()
    }

    /// The folder that it serves at port 8001.
    pub fn images(&self) -> PathBuf {
        self.lab.path("libvirt/images")
    }

    pub fn downloads(&self) -> usize {
        std::fs::read_to_string(self.lab.path("libvirt/images.log")).unwrap().matches("\" 200 ").count()
    }

    /// It runs on the hypervisor. Its VMs boot this one of the `images`, and it ends in its `[nodes]` table.
    pub fn project(&self, image: &str, nodes: &str) -> Project {
        let checksum = self.on(&format!("sha256sum <{:?} | cut -c-64", self.images().join(image)));
        let mut project = self.lab.project(nodes);
        project.edit(
            "[defaults]",
            &format!(
                "[defaults]\nlibvirt.image = \"http://{HYPERVISOR}:8001/{image}\"\nlibvirt.checksum = \"{checksum}\"\n\
                 libvirt.cpus = 1\nlibvirt.disk = \"3GiB\""
            ),
        );
        project.wrapper = [self.script(), vec!["exec".into()]].concat();
        project
    }

    pub fn vms(&self) -> Vec<String> {
        self.on("virsh -q list --all --name").split_whitespace().map(str::to_owned).collect()
    }

    /// Without the images, and without the part of a name that is a VM's id.
    pub fn volumes(&self) -> Vec<String> {
        let names = self.on("ls /var/lib/libvirt/images | sed -E '/^clusterplan-image/d; s/-[0-9a-f]{8}-/-/'");
        names.lines().map(str::to_owned).collect()
    }

    /// Someone else's VM, with a disk that holds its name.
    pub fn define_stranger(&self, name: &str) {
        self.add_volume(name);
        self.on(&format!(
            "echo '<domain type=\"qemu\"><name>{name}</name><memory>65536</memory><os><type>hvm</type></os><devices>\
             <disk type=\"file\"><source file=\"/var/lib/libvirt/images/{name}\"/><target dev=\"vda\"/></disk></devices></domain>' \
             | virsh define /dev/stdin"
        ));
    }

    /// It holds its own name.
    pub fn add_volume(&self, name: &str) {
        let file = format!("/var/lib/libvirt/images/{name}");
        self.on(&format!("printf {name} >{file}; truncate -s 1M {file}; virsh pool-refresh default"));
    }

    #[track_caller]
    pub fn assert_intact(&self, volume: &str) {
        assert_eq!(self.on(&format!("tr -d '\\0' </var/lib/libvirt/images/{volume}")), volume);
    }
}

/// Runs clusterplan, and kills it, with its script, at this one of its changing calls to virsh. Returns the calls.
#[track_caller]
pub fn kill_at_call(project: &Project, arguments: &str, call: usize) -> Vec<String> {
    project.write("draft", FATAL_VIRSH);
    let ran = project.shell(&format!(
        "mkdir -p spy; install draft spy/virsh; echo {call} >fatal; : >calls
         PATH=$PWD/spy:$PATH timeout 900 sh -c 'export APPLY=$$; exec \"$0\" {arguments}' \"$CLUSTERPLAN\" || true"
    ));
    let calls: Vec<_> = project.read("calls").lines().map(str::to_owned).collect();
    assert_eq!(calls.len(), call, "{calls:?}\n{}", ran.all());
    calls
}

impl Drop for LibvirtLab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "tail -n 15 \"$0\" /var/log/libvirt/qemu/*.log; virsh list --all; ls -l /var/lib/libvirt/images";
            eprintln!(
                "{}",
                self.run(&["exec", "sh", "-c", logs, self.lab.path("libvirt/log").to_str().unwrap()]).all()
            );
        }
        if !std::thread::panicking() || std::env::var_os("KEEP").is_none() {
            self.run(&["down"]);
        }
    }
}
