//! Real libvirt and QEMU, with a blank image: all that needs no guest. `tests/soak libvirt` boots one.

use serde_json::{Value, json};

use crate::libvirt_lab::{HYPERVISOR, LibvirtLab, kill_at_call};
use crate::support::{Project, Ran};

const DESTROY: &str = "destroy --yes --allow-destroy";
const SERVER: &str = "[nodes.cp-1]\nrole = \"server\"\nprovider = \"libvirt\"\nlibvirt.memory = \"256MiB\"\n";
const ON_BRIDGE: &str =
    "libvirt.bridge = \"br0\"\nlibvirt.address = \"10.77.0.99/24\"\nlibvirt.gateway = \"10.77.0.1\"\n";

fn blank(lab: &LibvirtLab, rest: &str) -> Project {
    lab.on(&format!("qemu-img create -q -f qcow2 {:?} 1G", lab.images().join("blank.qcow2")));
    lab.project("blank.qcow2", &format!("{SERVER}{rest}"))
}

/// Applies until that fails, or until the VM runs and its guest is awaited.
fn start(project: &Project) -> Ran {
    project.shell(
        r#": >log; "$CLUSTERPLAN" apply --yes --allow-destroy >log 2>&1 &
           until grep -Eq 'waiting for (the machine|Talos)' log; do
               kill -0 $! 2>/dev/null || { cat log; exit 1; }
               sleep 0.2
           done
           kill -KILL $!; cat log"#,
    )
}

/// A file of the seed, as another implementation of ISO 9660 reads it, by both of its names.
fn seed_file(lab: &LibvirtLab, name: &str) -> String {
    let read = |arguments: String| lab.on(&format!("isoinfo -i /var/lib/libvirt/images/*-seed.iso {arguments}"));
    let text = read(format!("-J -x /{name}"));
    assert_eq!(read(format!("-x '/{}.;1'", name.to_uppercase())), text);
    text
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text.trim_start_matches("#cloud-config")).unwrap()
}

#[test]
fn a_create_or_a_delete_that_is_killed_at_any_call_is_finished_and_never_doubled() {
    let lab = LibvirtLab::up();
    let project = blank(&lab, &format!("{ON_BRIDGE}libvirt.disks.data = \"1GiB\"\n"));
    let whole = ["lab-cp-1-data.qcow2", "lab-cp-1-seed.iso", "lab-cp-1-system.qcow2"];
    // An image whose upload was cut short is fetched again.
    assert_eq!(kill_at_call(&project, "apply --yes", 2), ["vol-create-as", "vol-upload"]);
    start(&project).exits(0);
    assert_eq!(lab.downloads(), 2);

    let mut calls = Vec::new();
    while calls.last().is_none_or(|last| last != "start") {
        project.ok(DESTROY);
        assert_eq!((lab.vms().len(), lab.volumes()), (0, Vec::new()));
        calls = kill_at_call(&project, "apply --yes", calls.len() + 1);
        start(&project.fresh_clone()).exits(0);
        assert_eq!(lab.on("virsh -q list --name"), "lab-cp-1", "{calls:?}");
        assert_eq!(lab.volumes(), whole, "{calls:?}");
        // Whichever run made the seed, the mark has its key.
        let key = parsed(&seed_file(&lab, "user-data"))["ssh_keys"]["ed25519_public"].take();
        assert!(lab.on("virsh dumpxml --inactive lab-cp-1").contains(key.as_str().unwrap()), "{calls:?}");
    }
    assert_eq!((calls.len(), lab.downloads()), (9, 2), "{calls:?}");

    assert_eq!(kill_at_call(&project, DESTROY, 4), ["destroy", "metadata", "vol-delete", "vol-delete"]);
    start(&project).exits(0);
    assert_eq!(lab.volumes(), whole);
    kill_at_call(&project, DESTROY, 4);
    project.fresh_clone().ok(DESTROY);
    assert_eq!((lab.vms().len(), lab.volumes()), (0, Vec::new()));
}

#[test]
fn over_ssh_only_what_has_our_mark_is_touched_and_what_cannot_be_seen_is_unknown() {
    let lab = LibvirtLab::up();
    let project = blank(&lab, &format!("host = \"{HYPERVISOR}\"\n{ON_BRIDGE}"));
    lab.define_stranger("lab-cp-1");
    let stranger = lab.on("virsh dumpxml lab-cp-1");
    project.run("apply --yes").exits(1).says("without this cluster's mark");
    project.ok(DESTROY);
    assert_eq!(lab.on("virsh dumpxml lab-cp-1"), stranger);
    lab.on("virsh domrename lab-cp-1 other");

    let good = project.read("cluster.toml");
    let checksum = good.split("checksum = \"").nth(1).unwrap()[..64].to_owned();
    let (zeros, mismatch) = ("0".repeat(64), format!("is {checksum}, not `libvirt.checksum`"));
    for (from, to, words) in [
        ("br0", "br9", "has no bridge \"br9\""),
        ("bridge = \"br0\"", "network = \"nat\"", "no active network \"nat\""),
        ("libvirt.cpus", "libvirt.pool = \"it's $(none)\"\nlibvirt.cpus", "no active storage pool \"it's $(none)\""),
        ("blank.qcow2", "absent.qcow2", "cannot download"),
        (checksum.as_str(), zeros.as_str(), mismatch.as_str()),
        ("3GiB", "512MiB", "the image needs a `libvirt.disk` of at least"),
    ] {
        project.set(&good.replace(from, to));
        start(&project).exits(1).says(words);
        assert_eq!(lab.vms(), ["other"]);
    }

    project.set(&good);
    start(&project).exits(0);
    assert_eq!(lab.on("blkid -p -o value -s LABEL /var/lib/libvirt/images/*-seed.iso"), "CIDATA");
    assert_eq!(parsed(&seed_file(&lab, "meta-data"))["instance-id"], lab.on("virsh domuuid lab-cp-1"));
    let interface = parsed(&seed_file(&lab, "network-config"))["config"][0].take();
    assert_eq!(interface["subnets"][0]["address"], "10.77.0.99");
    assert!(lab.on("virsh domiflist lab-cp-1").contains(interface["mac_address"].as_str().unwrap()));
    let operator = lab.on(&format!("cut -d' ' -f1,2 {:?}", lab.lab.path("id_ed25519.pub")));
    assert_eq!(parsed(&seed_file(&lab, "user-data"))["users"][0]["ssh_authorized_keys"], json!([operator]));

    // A blank guest ignores its power button.
    lab.add_volume("pvc-1");
    lab.on("virsh destroy lab-cp-1; virsh attach-disk lab-cp-1 /var/lib/libvirt/images/pvc-1 vdc --config");
    project.edit("256MiB\"", "512MiB\"\nlibvirt.disks = { data = \"1GiB\", logs = \"1GiB\" }");
    project.edit("cpus = 1", "cpus = 2");
    project.edit("3GiB", "4GiB");
    start(&project).exits(0);
    let sizes = "virsh dominfo lab-cp-1 | awk '/^CPU.s|^Used mem/ { print $(NF > 2 ? 3 : 2) }'
                 for disk in vda vdc vdd; do virsh domblkinfo lab-cp-1 $disk | awk '/^Capacity/ { print $2 / 2^20 }'; done";
    assert_eq!(lab.on(sizes), "2\n524288\n4096\n1\n1024");

    // A copy has the mark, and shares a disk.
    lab.on("virsh dumpxml --inactive lab-cp-1 | sed -E '/<uuid>/d; s/<name>lab-cp-1/<name>lab-cp-2/; s/-(system|seed|data)[.]/-copy-\\1./' \
            | virsh define /dev/stdin");
    let data = lab.on("virsh -q vol-list default | awk '/-data.qcow2/ { print $1 }'");
    lab.on(&format!(
        "virsh vol-create-as default overlay 1G --format qcow2 --backing-vol {data} --backing-vol-format qcow2"
    ));
    lab.on("virsh domrename lab-cp-2 lab-cp-3; chmod 700 /run/libvirt");
    project.run("apply --yes").exits(1).says("libvirt does not answer").says("0 to add");
    project.run(DESTROY).exits(1);
    lab.on("chmod 755 /run/libvirt");
    project.ok(DESTROY).says("-data.qcow2, ").says("-system.qcow2").never_says("pvc-1").never_says("cp-3");
    assert_eq!(lab.vms(), ["lab-cp-3", "other"]);
    assert_eq!(lab.volumes(), ["lab-cp-1", "lab-cp-1-data.qcow2", "lab-cp-1-logs.qcow2", "overlay", "pvc-1"]);
    ["lab-cp-1", "pvc-1"].into_iter().for_each(|volume| lab.assert_intact(volume));
    assert!(!project.all_files(".clusterplan").contains("PRIVATE KEY"));
}

#[test]
fn a_talos_vm_is_handed_its_machine_configuration() {
    let lab = LibvirtLab::up();
    let mut project = blank(&lab, ON_BRIDGE);
    let talosctl = crate::lab::cache().join("talos/talosctl/bin");
    project.environment.insert("PATH".into(), format!("{}:/usr/bin:/bin", talosctl.display()));
    project.shell("talosctl gen secrets").exits(0);
    let talos = "\"\ndistribution = 'talos'\nendpoint = '10.77.0.99'\n[talos]\nversion = 'v1.12.6'\nsecrets.file = 'secrets.yaml'";
    project.edit("+k3s1\"", talos);
    project.edit("[artifacts]\nmirror", "# ");
    project.edit("ssh.config", "# ");
    start(&project).exits(0);
    project.write("user-data", seed_file(&lab, "user-data"));
    project.shell("talosctl validate --strict --mode cloud --config user-data").exits(0);
    assert!(
        project.read("user-data").contains("type: controlplane")
            && project.read("user-data").contains("hostname: cp-1")
    );
    project.ok(DESTROY);
    assert_eq!((lab.vms().len(), lab.volumes()), (0, Vec::new()));
}
