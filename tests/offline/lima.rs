//! How Lima's VMs are started, against a mock of a Mac. None takes a login, so no connection is made.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use crate::plugins::with_programs;
use crate::support::{Project, Ran, repository};

const AGENT: &str = "Library/LaunchAgents/io.lima-vm.autostart.shop-cp-1.plist";

/// `state` names the mock's files that exist at first.
fn mac(state: &[&str]) -> Project {
    let mock = std::fs::read_to_string(repository().join("tests/lab/lima/mac.sh")).unwrap();
    let project = with_programs("lima", &["limactl", "launchctl", "sudo", "uname"].map(|name| (name, mock.as_str())));
    state.iter().for_each(|name| project.write(name, ""));
    project
}

/// Applies until that fails, or until Lima has done its part and the login is awaited.
fn start(project: &Project) -> Ran {
    let mut apply = project.command("apply --yes").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(apply.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut stderr = String::new();
    for line in lines {
        stderr += &format!("{line}\n");
        if line.contains("waiting for the machine") {
            apply.kill().unwrap();
            break;
        }
    }
    Ran { code: apply.wait().unwrap().code().unwrap_or(0), stdout: String::new(), stderr }
}

fn state(project: &Project) -> Vec<&'static str> {
    ["running", AGENT, "daemon", "collided"].into_iter().filter(|name| project.path(name).exists()).collect()
}

#[test]
fn a_mac_starts_its_vms_at_login_or_with_nobody_logged_in_at_boot() {
    let project = mac(&["desktop", "sudoer"]);
    start(&project).exits(0);
    assert_eq!(state(&project), ["running", AGENT]);

    project.shell("rm desktop running").exits(0);
    start(&project).exits(0);
    assert_eq!(state(&project), ["running", "daemon"]);

    // The service is there already, so neither root nor a second registration is needed.
    project.shell("rm sudoer running; touch desktop").exits(0);
    start(&project).exits(0);
    assert_eq!(state(&project), ["running", "daemon"]);

    project.shell("rm running; touch sudoer").exits(0);
    project.append("lima.autostart = false\n");
    start(&project).exits(0);
    assert_eq!(state(&project), ["running"]);
}

#[test]
fn without_a_login_or_sudo_the_advice_to_turn_autostart_off_works() {
    let project = mac(&[]);
    start(&project).exits(1).says("nobody is logged in").says("lima.autostart = false");
    assert_eq!(state(&project), [""; 0]);
    // An earlier clusterplan left this behind.
    project.write(AGENT, "");
    project.append("lima.autostart = false\n");
    start(&project).exits(0);
    assert_eq!(state(&project), ["running"]);
}

#[test]
fn the_addresses_of_user_v2_are_written_where_lima_reads_them_after_a_reboot() {
    const LEASES: &str = r#"{"192.168.104.1":"52:55:55:0a:0b:0c","192.168.104.2":"5a:94:ef:e4:0c:dd"}"#;
    let project = mac(&["desktop"]);
    project.write(".lima/_networks/user-v2/leases.json", "{}\n");
    let network = UnixListener::bind(project.path(".lima/_networks/user-v2/user-v2_ep.sock")).unwrap();
    std::thread::spawn(move || {
        for mut client in network.incoming().map(Result::unwrap) {
            let request: Vec<_> =
                BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let status = if request[0].starts_with("GET /services/dhcp/leases ") { 200 } else { 404 };
            write!(client, "HTTP/1.1 {status} Any\r\nconnection: close\r\n\r\n{LEASES}\n").unwrap();
        }
    });
    start(&project).exits(0);
    assert_eq!(project.read(".lima/_networks/user-v2/leases.json").trim(), LEASES);
}

/// No plan deletes a VM that takes no login, so this calls the provider's script as a plan or a deletion does.
fn call(project: &Project, function: &str) -> Ran {
    let script = repository().join("providers/src/machine/lima/limactl.sh");
    project.shell(&format!("name=shop-cp-1; . {script:?}; {function}"))
}

#[test]
fn a_deletion_that_needs_root_is_refused_beforehand() {
    let project = mac(&["sudoer"]);
    start(&project).exits(0);
    project.shell("rm sudoer").exits(0);
    for function in ["preflight_deletion", "delete_vm"] {
        call(&project, function).exits(1).says("limactl autostart disable shop-cp-1");
    }
    assert_eq!(state(&project), ["running", "daemon"]);
    project.write("sudoer", "");
    call(&project, "preflight_deletion; delete_vm").exits(0).never_says("boot-service");
    assert!(state(&project).is_empty() && !project.path("vm").exists());
}

#[test]
fn a_boot_service_that_the_user_made_needs_no_sudo() {
    let project = mac(&["daemon"]);
    project.append("lima.autostart = false\n");
    start(&project).exits(0);
    call(&project, "preflight_deletion; delete_vm").exits(0).says("boot-service:stays");
    assert!(state(&project) == ["daemon"] && !project.path("vm").exists());
}
