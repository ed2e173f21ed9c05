//! SSH as people have it set up. A plan that exits 0 has logged in and become root.

use crate::lab::{Lab, address};
use crate::support::{Project, node};

/// A project with an ssh_config of its own, in which `lines` come first.
fn with_config(lab: &Lab, host: &str, lines: &str) -> Project {
    let project = lab.project(&node("cp-1", host, ""));
    project.edit(&format!("{:?}", lab.path("ssh_config")), "\"config\"\nssh.known_hosts = \"~/known\"");
    project
        .write("config", format!("{lines}\nHost *\n  User lab\n  IdentityFile {}\n", lab.path("id_ed25519").display()));
    project.write("known", std::fs::read(lab.path("known_hosts")).unwrap());
    project
}

#[test]
fn host_keys_are_checked() {
    let lab = Lab::up(1);
    let host = address(1);
    lab.on(1, "cd /etc/ssh; ssh-keygen -A; ssh-keygen -qN '' -f ca; ssh-keygen -qs ca -I h1 -h -n 10.77.0.11 ssh_host_ed25519_key.pub");
    lab.on(1, "cd /etc/ssh; for key in ssh_host_*_key; do echo HostKey $PWD/$key; done >sshd_config.d/keys.conf");
    lab.on(1, "echo HostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub >>/etc/ssh/sshd_config.d/keys.conf; systemctl restart ssh");
    let key = |name: &str| lab.on(1, &format!("cat /etc/ssh/{name}.pub"));
    let project = with_config(&lab, &host, "");

    for kind in ["rsa", "ecdsa", "ed25519"] {
        project.write("known", format!("{host} {}\n", key(&format!("ssh_host_{kind}_key"))));
        project.shell("ssh-keygen -qHf known").exits(0);
        let before = project.read("known");
        project.ok("plan");
        assert_eq!(project.read("known"), before);
    }
    project.write("known", format!("@cert-authority 10.77.* {}\n", key("ca")));
    project.ok("plan");
    project.write("known", format!("{host} {0}\n@revoked * {0}\n", key("ssh_host_ed25519_key")));
    project.run("plan").exits(1).says("cp-1").says("revoked");

    project.write("known", "# no newline");
    project.run("plan").exits(1).says("SHA256:").says("ssh.accept_new_host_keys");
    let at_terminal = |answer| project.shell(&format!("echo {answer} | script -qec \"'$CLUSTERPLAN' plan\" /dev/null"));
    at_terminal("no").exits(1).says("Trust it?");
    at_terminal("yes").exits(0);
    project.shell(&format!("ssh -F config -o UserKnownHostsFile=known -o BatchMode=yes {host} true")).exits(0);

    project.edit("[nodes]", "ssh.accept_new_host_keys = true\n[nodes]");
    project.write("known", "");
    project.ok("plan");
    lab.power("wipe", 1);
    project.run("plan").exits(1).says("has changed").says("ssh-keygen -R");
}

#[test]
fn keys_come_from_files_and_agents() {
    let lab = Lab::up(1);
    let mut project = with_config(&lab, &address(1), "");
    project.shell("ssh-keygen -qN 'open sesame' -t rsa -f locked; ssh-keygen -qN '' -t ecdsa -f in-agent; ssh-keygen -qN '' -f stranger").exits(0);
    lab.on(
        1,
        &format!("echo '{}{}' >/etc/ssh/lab_authorized_keys", project.read("locked.pub"), project.read("in-agent.pub")),
    );
    project.run("plan").exits(1).says("refused the login as lab").says("id_ed25519");
    project.shell("ssh-agent -a agent.socket sh -c \"ssh-add -q stranger in-agent && '$CLUSTERPLAN' plan\"").exits(0);

    project.edit("[nodes]", "ssh.key = \"~/missing\"\n[nodes]");
    project.append(&node("w-1", "10.77.0.99", ""));
    assert_eq!(project.run("plan").exits(1).all().matches("missing").count(), 1);
    project.remove("w-1");

    project.edit("~/missing", "~/locked");
    project.run("plan").exits(1).says("ssh.passphrase");
    project.edit("[nodes]", "ssh.passphrase = { env = \"PHRASE\" }\n[nodes]");
    project.environment.insert("PHRASE".into(), "wrong".into());
    project.run("plan").exits(1).says("wrong passphrase");
    project.edit("{ env = \"PHRASE\" }", "{ command = [\"echo\", \"open sesame\"] }");
    project.ok("plan");
}

#[test]
fn every_route_and_way_to_root_works() {
    let lab = Lab::up(3);
    lab.on(
        1,
        "printf 'Port 22\\nPort 2222\\nBanner /etc/issue\\n' >/etc/ssh/sshd_config.d/port.conf; systemctl restart ssh",
    );
    let other_port = with_config(&lab, "lab@[fd77::11]:2222", "StrictHostKeyChecking accept-new");
    other_port.ok("plan");
    assert!(other_port.read("known").contains("[fd77::11]:2222"));

    let jumps = with_config(&lab, "deep", "");
    jumps.write("included", "Host deep\n  HostName 10.77.0.13\n  ProxyJump 10.77.0.11,lab@10.77.0.12:22\n");
    jumps.write("config", format!("Include \"{}\"\n{}", jumps.path("included").display(), jumps.read("config")));
    jumps.ok("plan");
    assert!(lab.on(3, "journalctl -qu ssh | grep Accepted | tail -1").contains("from 10.77.0.12"));
    with_config(&lab, "a", "Host a\n  ProxyJump b\nHost b\n  ProxyJump a").run("plan").exits(1).says("circle");
    let command = format!(
        "Host deep\n  HostName 10.77.0.13\n  ProxyCommand ssh -F {} -W %h:%p h1",
        lab.path("ssh_config").display()
    );
    with_config(&lab, "deep", &command).ok("plan");

    lab.on(2, "echo lab:right | chpasswd; rm /etc/sudoers.d/*; echo 'lab ALL=(ALL) ALL' >/etc/sudoers.d/lab");
    let project = with_config(&lab, &address(2), "");
    project.run("plan").exits(1).says("cp-1").says("ssh.sudo_password");
    project.edit("[nodes]", "ssh.sudo_password = { file = \"password\" }\n[nodes]");
    project.write("password", "wrong\n");
    project.run("plan").exits(1).says("sudo refused the password");
    project.write("password", "right\r\n");
    project.ok("plan");
    lab.on(2, "rm /etc/sudoers.d/lab");
    project.run("plan").exits(1).says("cannot become root");
    with_config(&lab, &format!("root@{}", address(2)), "").ok("plan");

    lab.power("cut", 3);
    with_config(&lab, &address(3), "ConnectTimeout 1").run("plan").exits(1).says("cp-1").says("unreachable");
}

#[test]
fn a_host_that_is_not_free_is_refused() {
    let lab = Lab::up(2);
    let project = lab.project(&[node("cp-1", &address(1), ""), node("w-1", "h1", "")].concat());
    project.run("apply --yes").exits(1).says("same machine as w-1");
    lab.on(2, "mkdir /opt/bin; touch /opt/bin/k3s");
    project.edit("\"h1\"", "\"h2\"");
    project.run("plan").exits(1).says("did not install (/opt/bin/k3s)");
    project.ok("destroy --yes --allow-destroy");
    lab.on(2, "test -e /opt/bin/k3s");
}

#[test]
fn an_sshd_with_only_fips_algorithms_is_reached() {
    let lab = Lab::up(1);
    let project = lab.project(&node("cp-1", &address(1), ""));
    for curve in ["nistp256", "nistp384", "nistp521"] {
        let settings = format!("KexAlgorithms ecdh-sha2-{curve}\nCiphers aes256-ctr\nMACs hmac-sha2-512");
        lab.on(1, &format!("echo '{settings}' >/etc/ssh/sshd_config.d/00-fips.conf; systemctl restart ssh"));
        assert!(lab.on(1, "sshd -T").contains(&format!("kexalgorithms ecdh-sha2-{curve}\n")));
        project.ok("plan");
    }
}
