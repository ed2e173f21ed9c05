//! Clusters on Proxmox's mock, whose VMs are the labs' hosts.

#[path = "../lab/proxmox/mock.rs"]
mod mock;

use std::path::Path;

use serde_json::json;

use self::mock::{IMAGE, Mock, text};
use crate::lab::{Lab, cache};
use crate::support::{Project, VERSION};
use crate::talos_lab::TalosLab;

#[test]
fn a_cluster_is_made_resized_replaced_and_deleted_and_what_is_not_ours_stays() {
    let lab = Lab::up(1);
    let mock = Mock::start(lab.program(Path::new("python3")), "10.77.0.1", "lab");
    mock.template(9000, "pve2", "local-lvm");
    let (table, image) = (mock.table(), mock.image(IMAGE).replace('\n', ", "));
    let mut project = lab.project("");
    project.set(&format!(
        "[cluster]\nname = \"lab\"\nversion = \"{VERSION}\"\n[artifacts]\nmirror = \"http://10.77.0.1:8000\"\n\
         [defaults]\nprovider = \"proxmox\"\n{table}\n[nodes.cp-1]\nrole = \"server\"\n\
         proxmox = {{ {image}node = \"pve1\", address = \"10.77.0.101/24\", gateway = \"10.77.0.1\", surge_address = \"10.77.0.102\" }}\n\
         [pools.w]\nrole = \"agent\"\ncount = 1\nzones = [\"pve2\"]\nproxmox = {{ template = \"debian\", cpus = 2 }}\n"
    ));
    mock.admit(&mut project);
    project.apply();
    let kubectl = lab.kubectl(&project);
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "w-1"]);
    assert_eq!(kubectl.ok("get nodes -o name -l topology.kubernetes.io/zone=pve1"), "node/cp-1\n");

    let (server, agent) = (mock.vm("lab-cp-1"), mock.vm("lab-w-1"));
    let csi = mock.attach_csi_volume(&agent);
    mock.api("POST /nodes/pve3/qemu", json!({ "vmid": 500, "name": "lab-w-1", "scsi0": "local-lvm:1" }));
    let stranger = mock.vms_called("lab-w-1").remove(1);
    project.edit("cpus = 2", "cpus = 4, disk = \"40GiB\"");
    project.apply().says("done   drain/w-1").says("done   update-machine/w-1");
    let resized = &mock.vms_called("lab-w-1")[0]["config"];
    assert!(resized["cores"] == "4" && text(&resized["scsi0"]).contains("size=40G"), "{resized:#}");
    assert_eq!(resized["smbios1"], agent["config"]["smbios1"]);

    // The only server, so the cluster's data lives through this only on the extra one.
    kubectl.ok("create configmap kept");
    project.edit("node = \"pve1\"", "node = \"pve3\"");
    let disk = format!("local-lvm:vm-{}-disk-0", server["vmid"]);
    project.apply().says("done   create-machine/surge-server").says(&disk);
    assert_eq!(mock.vm("lab-cp-1")["node"], "pve3");
    assert_eq!(kubectl.ready_nodes(), ["cp-1", "w-1"]);
    kubectl.ok("get configmap kept");

    project.ok("destroy --yes --allow-destroy").never_says(&csi);
    assert_eq!(mock.list("vms"), [stranger, mock.vm("debian")]);
    let kept: Vec<_> = mock.volumes().into_iter().filter(|volume| !volume.contains("-9000-")).collect();
    assert_eq!(kept, ["local-lvm:vm-500-disk-0", &csi]);
}

#[test]
fn talos_boots_from_its_seed_and_is_resized_and_deleted() {
    let lab = TalosLab::up(2, 0);
    let mut project: Project = lab.project("secrets.file = \"secrets.yaml\"\n");
    project.shell("talosctl gen secrets").exits(0);
    let mut python = std::process::Command::new("env");
    python.args(&project.wrapper).arg(cache().join("talos/python/bin/python"));
    let mock = Mock::start(python, "10.88.0.1", "talos");
    project.append(&format!(
        "[defaults]\nprovider = \"proxmox\"\n{}{}gateway = \"10.88.0.1\"\n\
         [nodes.cp-1]\nrole = \"server\"\nproxmox.address = \"10.88.0.11/24\"\n\
         [pools.w]\nrole = \"agent\"\ncount = 1\nproxmox.address = \"10.88.0.12/24\"\n",
        mock.table(),
        mock.image("https://images.invalid/v1.12.6/nocloud-amd64.qcow2"),
    ));
    project.environment.insert("PROXMOX_TOKEN".into(), mock.token.clone());
    project.apply();
    assert_eq!(lab.hosts_that("provisioned", 0).len(), 2);

    let since = lab.events().len();
    project.append("proxmox.memory = \"8GiB\"\n");
    project.apply().says("done   update-machine/w-1");
    assert_eq!(mock.vm("lab-w-1")["config"]["memory"], "8192");
    assert_eq!(lab.hosts_that("booted", since), ["bm-2"]);

    let server = mock.vm("lab-cp-1");
    let configure = format!("PUT /nodes/{}/qemu/{}/config", server["node"].as_str().unwrap(), server["vmid"]);
    mock.api(&configure, json!({ "protection": 1 }));
    project.run("destroy --yes --allow-destroy").exits(1).says("is protected in Proxmox");
    assert_eq!(mock.list("vms").len(), 2, "the agent goes first, so the plan must refuse");
    mock.api(&configure, json!({ "protection": 0 }));
    project.ok("destroy --yes --allow-destroy");
    assert_eq!((mock.list("vms").len(), mock.volumes().len()), (0, 0));
}
