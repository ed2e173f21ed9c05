//! An emulated VM with Debian's kernel and cloud-init, as the agent of a server that is a lab host.

use std::time::Instant;

use crate::lab::{address, cache, eventually};
use crate::libvirt_lab::{HYPERVISOR, LibvirtLab, kill_at_call};
use crate::support::{Project, node};

const VM: &str =
    "[nodes.vm]\nrole = \"agent\"\nprovider = \"libvirt\"\nlibvirt.network = \"routed\"\nlibvirt.memory = \"1GiB\"\n";

/// Runs a script in the VM with OpenSSH, which accepts only the host key that the mark has.
fn in_vm(lab: &LibvirtLab, ip: &str, script: &str) -> String {
    lab.on(&format!(
        "echo {ip} $(virsh dumpxml lab-vm | grep -o 'ssh-ed25519 [A-Za-z0-9+/=]*') >/run/known_hosts
         ssh -F {:?} -o UserKnownHostsFile=/run/known_hosts -o ConnectTimeout=60 clusterplan@{ip} '{script}'",
        lab.lab.path("ssh_config")
    ))
}

#[test]
fn a_vm_is_made_joins_and_is_resized_replaced_and_deleted() {
    let (lab, began) = (LibvirtLab::up(), Instant::now());
    let done = |what: &str| eprintln!("{:4} s  {what}", began.elapsed().as_secs());
    let apply = |project: &Project| {
        let ran = project.apply();
        eprintln!("{}", ran.stderr.lines().filter(|line| line.contains("done ")).collect::<Vec<_>>().join("\n"));
        ran
    };
    std::os::unix::fs::symlink(cache().join("libvirt/image/guest.qcow2"), lab.images().join("guest.qcow2")).unwrap();
    let project = lab.project("guest.qcow2", &(node("cp-1", &address(1), "") + VM));
    // A node needs 2 GiB free, beside the image.
    project.edit("3GiB", "5GiB");
    lab.define_stranger("lab-vm");
    let stranger = lab.on("virsh dumpxml lab-vm");
    project.run("apply --yes").exits(1).says("without this cluster's mark");
    assert_eq!(lab.on("virsh dumpxml lab-vm"), stranger);
    lab.on("virsh domrename lab-vm other");
    let kubectl = lab.lab.kubectl(&project);
    let of_node = |path: &str| kubectl.ok(&format!("get node vm -o jsonpath={{{path}}}"));
    done("the server is up, and a stranger's VM is left alone");

    // The image takes three calls, and the VM eight.
    let seed: usize = std::env::var("LAB_SEED").map_or(1, |seed| seed.parse().unwrap());
    let calls = kill_at_call(&project, "apply --yes", 4 + (seed + 3) % 8);
    apply(&project.fresh_clone());
    assert_eq!(lab.vms(), ["lab-vm", "other"]);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "vm"]);
    let ip = of_node(".status.addresses[0].address");
    assert_eq!(in_vm(&lab, &ip, "stat -fc %T /sys/fs/cgroup; touch kept"), "cgroup2fs");
    let kernel = of_node(".status.nodeInfo.kernelVersion");
    assert!(ip.starts_with("10.78.0.1") && kernel.ends_with("-cloud-amd64"), "{ip} {kernel}");
    kubectl.ok(r#"run probe --image=lab.invalid/busybox:1 --overrides={"spec":{"nodeName":"vm"}}"#);
    eventually("a pod runs in the VM", || kubectl.ok("get pod probe").contains("Running"));
    kubectl.ok("delete pod probe --force");
    done(&format!(
        "a create that was killed at {:?} is finished, and a pod runs on Linux {kernel}",
        calls.last().unwrap()
    ));

    lab.add_volume("pvc-1");
    lab.on("virsh attach-disk lab-vm /var/lib/libvirt/images/pvc-1 vdc --config");
    project.edit("\"1GiB\"", "\"1536MiB\"\nlibvirt.disks.data = \"1GiB\"");
    project.edit("5GiB", "6GiB");
    apply(&project).says("done   drain/vm").says("done   update-machine/vm");
    let sizes = "ls kept; df -BG --output=size / | tail -n 1; lsblk -dno size /dev/disk/by-id/virtio-data; grep -c \"MemTotal: *1[45].....\" /proc/meminfo";
    assert_eq!(in_vm(&lab, &ip, sizes).split_whitespace().collect::<Vec<_>>(), ["kept", "6G", "1G", "1"]);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "vm"]);
    done("it is resized, with its address, host key and files");

    let former = lab.on("virsh domuuid lab-vm");
    project.append("libvirt.address = \"10.78.0.50/24\"\nlibvirt.gateway = \"10.78.0.1\"\n");
    apply(&project).says("forced by `address`").says(&format!("lab-vm-{former:.8}-system.qcow2"));
    assert_eq!((of_node(".status.addresses[0].address"), lab.downloads()), ("10.78.0.50".into(), 1));
    assert_eq!(in_vm(&lab, "10.78.0.50", "hostname; ls"), "lab-vm");
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "vm"]);
    done("it is replaced by one with a static address");

    let remote = project.fresh_clone();
    remote.append(&format!("host = \"{HYPERVISOR}\"\n"));
    apply(&remote).never_says("delete the machine").never_says("create the machine");
    done("the same VM is reached over SSH, through its hypervisor");

    let file = remote.read("cluster.toml");
    remote.set(&file[..file.find("[nodes.vm]").unwrap()].replace("libvirt.", "# "));
    apply(&remote).says("done   delete-machine/vm");
    assert_eq!((lab.vms(), kubectl.ready_nodes()), (vec!["other".into()], vec!["cp-1".into()]));
    assert_eq!(lab.volumes(), ["lab-vm", "pvc-1"]);
    ["lab-vm", "pvc-1"].into_iter().for_each(|volume| lab.assert_intact(volume));
    done("it is deleted, and the disks of others are not");
}
