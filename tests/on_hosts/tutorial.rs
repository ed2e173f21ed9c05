//! The hosts' half of docs/tutorial.md runs as it is written, on a bare host that is the operator's machine.
//!
//! `TUTORIAL_PROGRAM` is the absolute path of a binary or a `.deb` to install there, in place of the tests' own build.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::{Lab, address};
use crate::support::tutorial::Tutorial;
use crate::support::{BINARY, Ran};

const SERVER: usize = 1;
const AGENT: usize = 2;
const OPERATOR: usize = 3;

/// A command for the operator's machine, as the user `lab` in their home folder.
fn as_operator(lab: &Lab, command: &str) -> Command {
    let mut ssh = lab.program(Path::new("ssh"));
    ssh.arg("-F").arg(lab.path("ssh_config")).arg(format!("h{OPERATOR}")).arg(command);
    ssh
}

fn upload(lab: &Lab, file: &Path, name: &str) {
    let mut receiver = as_operator(lab, &format!("umask 077; mkdir -p .ssh; cat >{name}"));
    Ran::from(receiver.stdin(File::open(file).unwrap()).output().unwrap()).exits(0);
}

/// Gives the operator what the page asks for: clusterplan, git, and a key that the hosts accept.
fn equip_operator(lab: &Lab) {
    let program = std::env::var_os("TUTORIAL_PROGRAM").map_or(PathBuf::from(BINARY), PathBuf::from);
    lab.on(OPERATOR, "apt-get install -qy git");
    if program.extension().is_some_and(|extension| extension == "deb") {
        upload(lab, &program, "clusterplan.deb");
        lab.on(OPERATOR, "apt-get install -qy /home/lab/clusterplan.deb");
    } else {
        upload(lab, &program, "clusterplan");
        lab.on(OPERATOR, "install /home/lab/clusterplan /usr/local/bin/");
    }
    // The reader accepts the hosts' keys at a prompt.
    for name in ["id_ed25519", "id_ed25519.pub", "known_hosts"] {
        upload(lab, &lab.path(name), &format!(".ssh/{name}"));
    }
}

#[test]
fn the_half_on_hosts_runs_as_written() {
    let [server, agent] = [SERVER, AGENT].map(|host| format!("lab@{}", address(host)));
    let substitutions = [
        ("ops@192.0.2.11", server.as_str()),
        ("ops@192.0.2.21", agent.as_str()),
        ("v1.36.2+k3s1", "v1.34.3+k3s1"),
        ("v1.37.1+k3s1", "v1.34.3+k3s2"),
        ("[cluster]\n", "[artifacts]\nmirror = \"http://10.77.0.1:8000\"\n\n[cluster]\n"),
    ];
    let tutorial = Tutorial::section("On hosts", &substitutions);
    let lab = Lab::up(3);
    equip_operator(&lab);
    std::fs::write(lab.path("tutorial.sh"), tutorial.script()).unwrap();
    upload(&lab, &lab.path("tutorial.sh"), "tutorial.sh");

    tutorial.check(as_operator(&lab, "sh tutorial.sh").output().unwrap().into());
    for host in [SERVER, AGENT] {
        lab.on(host, "test ! -e /usr/local/bin/k3s");
    }
    assert_ne!(lab.on(SERVER, "find /var/lib/clusterplan-snapshots -name 'on-demand-*'"), "");
}
