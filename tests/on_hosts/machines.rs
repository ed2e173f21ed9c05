//! One cluster of native hosts, Lima VMs here and over SSH, and a plugin's machines.

use crate::kills::kill_at;
use crate::lab::{Lab, address, eventually};
use crate::support::{Project, node};

fn with_providers(lab: &Lab, hosts: &[&str], mut project: Project) -> Project {
    lab.run(&[&["lima"], hosts].concat()).exits(0);
    project.environment.insert("PATH".into(), format!("{}:/usr/local/bin:/usr/bin:/bin", lab.path("bin").display()));
    project
}

fn local_vms(project: &Project) -> Vec<String> {
    let listing = project.shell("limactl list --json").exits(0).stdout;
    listing
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_mixed_cluster_comes_up_scales_and_leaves_no_machine() {
    let lab = Lab::up(2);
    lab.enable_ufw(1);
    let rest = "far = { role = \"agent\", provider = \"lima\", host = \"h2\" }\nbox = { role = \"agent\", provider = \"lab\", lab.size = 1 }\n\
                [network]\napi_sources = [\"10.77.0.1\"]\n[pools.vm]\nrole = \"agent\"\nprovider = \"lima\"\ncount = 1\nzones = [\"a\", \"b\"]\n";
    let project = with_providers(&lab, &["h2"], lab.project(&(node("cp-1", &address(1), "") + rest)));
    project.apply();
    let kubectl = lab.kubectl(&project);
    assert_eq!(kubectl.ready_nodes(), ["box", "cp-1", "far", "vm-1"]);
    assert_eq!(kubectl.ok("get nodes -o name -l clusterplan/pool=vm,topology.kubernetes.io/zone=a"), "node/vm-1\n");

    let count = |pattern: &str| {
        lab.run(&["root", "lab-far", "sh", "-c", &format!("journalctl --sync; journalctl -q | grep -c '{pattern}'")])
            .stdout
    };
    let counts = || ["Accepted publickey", "COMMAND="].map(|pattern| count(pattern).trim().parse::<u32>().unwrap());
    let before = counts();
    project.ok("plan");
    assert_eq!(counts(), before.map(|count| count + 1));

    project.edit("count = 1", "count = 2");
    kill_at(&project, crate::kills::APPLY, "start  create-machine/vm-2", 1200);
    eventually("the orphaned limactl has ended", || {
        project
            .shell(&format!(
                "! grep -aqs '{}/bin/[l]imactl' /proc/[0-9]*/cmdline",
                lab.path("").display().to_string().trim_end_matches('/')
            ))
            .code
            == 0
    });
    project.fresh_clone().apply();
    assert_eq!(local_vms(&project), ["lab-vm-1", "lab-vm-2"]);

    lab.power("stop", 2);
    lab.power("start", 2);
    eventually("the VM is back with its host", || project.run("plan --detailed-exitcode").code == 0);

    project.shell("limactl stop lab-vm-2").exits(0);
    project.apply().says("its machine is stopped");
    project
        .edit("host = \"h2\"", "host = \"h2\", lima = { memory = \"6GiB\", mounts = [{ location = \"/srv/a b\" }] }");
    project.edit("lab.size = 1", "lab = { size = 1, flavour = \"large\" }");
    project.apply().says("done   update-machine/far").says("forced by `flavour`");
    lab.run(&["ssh", "h2", "limactl", "list", "--json"]).says("6442450944").says("/srv/a b");
    assert_eq!(kubectl.ready_nodes(), ["box", "cp-1", "far", "vm-1", "vm-2"]);

    project.edit("memory = ", "image = \"ubunut-24.04\", memory = ");
    project.run("apply --yes --allow-destroy").exits(1).says("Lima rejects the VM that would replace lab-far");
    assert!(kubectl.ready_nodes().contains(&"far".into()));

    project.shell("limactl stop lab-vm-1").exits(0);
    project.edit("count = 2", "count = 1");
    project.remove("far");
    project.fresh_clone().apply();
    assert_eq!(local_vms(&project), ["lab-vm-2"], "the unhealthy one goes first");
    lab.run(&["ssh", "h2", "limactl", "list", "--json"]).exits(0).never_says("lab-far");

    project.ok("destroy --yes --allow-destroy");
    assert_eq!(local_vms(&project), [""; 0]);
    project
        .shell(
            r#"echo '{"protocol": 1, "method": "observe", "cluster": "lab", "host": null}' | clusterplan-provider-lab"#,
        )
        .exits(0)
        .says("[]");
}

#[test]
fn the_lima_starter_gives_a_cluster_that_kubectl_reaches() {
    let lab = Lab::up(1);
    let project = with_providers(&lab, &[], lab.project(""));
    project.shell("rm cluster.toml; \"$CLUSTERPLAN\" init --lima").exits(0);
    let starter = project.read("cluster.toml");
    project.edit(starter.split('"').find(|text| text.contains("+k3s")).unwrap(), crate::support::VERSION);
    project.edit("count = 2", "count = 0\n[artifacts]\nmirror = \"http://10.77.0.1:8000\"");
    project
        .shell(r#"echo '{"base": ["template:_images/debian-13"]}' | limactl --tty=false create --name=local-cp-1 -"#)
        .exits(0);
    project.run("apply --yes").exits(1).says("without this cluster's mark");
    project.ok("destroy --yes --allow-destroy");
    assert_eq!(local_vms(&project), ["local-cp-1"]);
    project.shell("limactl delete local-cp-1").exits(0);

    project.apply();
    project.ok("kubeconfig").says("https://127.0.0.1:2");
    project.shell("limactl stop local-cp-1").exits(0);
    // Ctrl-C comes between the plan that starts the machine and the one that follows it.
    project.write(
        "spy/limactl",
        "#!/bin/sh\n! grep -q 'done   start-machine' \"$LOG\" || kill -INT $APPLY\nPATH=${PATH#*:} exec limactl \"$@\"\n",
    );
    let spied = "chmod +x spy/limactl; export APPLY=$$ LOG=$PWD/log PATH=$PWD/spy:$PATH; exec \"$CLUSTERPLAN\" apply --yes 2>log";
    project.shell(spied).exits(1);
    assert!(project.read("log").contains("interrupted; run the command again"), "{}", project.read("log"));
    project.apply();
    assert_eq!(lab.kubectl(&project).ready_nodes(), ["cp-1"]);
}

#[test]
fn a_lone_server_is_replaced_behind_a_surge_server_and_a_dead_agent_by_remediation() {
    let lab = Lab::up(1);
    let nodes = "cp-1 = { role = \"server\", provider = \"lab\" }\nw-1 = { role = \"agent\", provider = \"lab\" }\n\
                 [remediation]\nafter = \"1s\"\n";
    let project = with_providers(&lab, &[], lab.project(nodes));
    project.apply();
    lab.kubectl(&project).ok("create configmap kept");
    project.ok("apply --yes --allow-destroy --replace cp-1").says("done   delete-machine/surge-server");
    let kubectl = lab.kubectl(&project);
    kubectl.ok("get configmap kept");
    eventually("the agent has found the new server", || kubectl.ready_nodes() == ["cp-1", "w-1"]);

    // Its provider still calls it running.
    let uid = || kubectl.ok("get node w-1 -o jsonpath={.metadata.uid}");
    let former = uid();
    lab.run(&["root", "lab-w-1", "systemctl", "kill", "--signal=STOP", "k3s-agent"]).exits(0);
    eventually("remediation is due", || project.run("plan").all().contains("forced by `[remediation]`"));
    project.apply().says("done   delete-machine/w-1");
    assert_ne!(uid(), former);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "w-1"]);
    project.ok("status").says("lab-w-1");
}
