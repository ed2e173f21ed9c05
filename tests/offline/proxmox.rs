//! Proxmox's mock on loopback. Its VMs boot nothing and get no address, so no other connection is made.

#[path = "../lab/proxmox/mock.rs"]
mod mock;

use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::mock::{IMAGE, Mock, path, privileges, text};
use crate::support::{Daemon, Project, VERSION};

const SERVER: &str = "[nodes.cp-1]\nrole = \"server\"\n";
const DESTROY: &str = "destroy --yes --allow-destroy";

fn proxmox() -> Mock {
    Mock::start(Command::new("python3"), "127.0.0.1", "")
}

/// `rest` goes on in `[defaults.proxmox]`.
fn project(mock: &Mock, rest: &str) -> Project {
    let mut project = Project::new(&format!(
        "[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n[defaults]\nprovider = \"proxmox\"\n{}{rest}",
        mock.table()
    ));
    mock.admit(&mut project);
    project
}

/// An apply, which never ends well: no VM takes a login. It is killed when dropped.
struct Apply<'a>(Daemon, &'a Project);

impl<'a> Apply<'a> {
    fn start(project: &'a Project) -> Self {
        let log = File::create(project.path("log")).unwrap();
        let mut command = project.command("apply --yes --allow-destroy");
        Apply(Daemon(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()), project)
    }

    /// False if the apply ended first.
    #[track_caller]
    fn reaches(&mut self, holds: impl Fn() -> bool) -> bool {
        let began = Instant::now();
        while !holds() {
            if self.0.0.try_wait().unwrap().is_some() {
                return holds();
            }
            assert!(began.elapsed() < Duration::from_secs(120), "it is stuck:\n{}", self.1.read("log"));
            std::thread::sleep(Duration::from_millis(25));
        }
        true
    }
}

#[track_caller]
fn apply_until(project: &Project, holds: impl Fn() -> bool) {
    assert!(Apply::start(project).reaches(holds), "{}", project.read("log"));
}

/// Those that found a system to boot, and a seed.
fn booted(mock: &Mock) -> usize {
    mock.list("vms").iter().filter(|vm| vm["running"] == true && vm["seed"]["user-data"].is_string()).count()
}

fn with_one_vm(more: &str) -> (Mock, Project) {
    let mock = proxmox();
    let project = project(&mock, &format!("{}{more}{SERVER}", mock.image(IMAGE)));
    apply_until(&project, || booted(&mock) == 1);
    (mock, project)
}

fn changes(mock: &Mock) -> usize {
    mock.list("requests").iter().filter(|request| !text(request).starts_with("GET")).count()
}

#[test]
fn vms_are_made_as_written_where_their_zones_say_though_their_numbers_are_taken() {
    let mock = proxmox();
    let rest = "cpus = 3\nmemory = \"2g\"\ndisks.data = \"1.5GiB\"\nbridge = \"vmbr1\"\nvlan = 20\n\
                [pools.cp]\nrole = \"server\"\ncount = 3\nzones = [\"pve1\", \"pve2\", \"pve3\"]\n\
                [nodes.w]\nrole = \"agent\"\nproxmox.node = \" PVE2\"\n";
    let project = project(&mock, &(mock.image(IMAGE) + rest));
    project.ok("plan").says("4 to add");
    assert_eq!(changes(&mock), 0);
    mock.order("race", json!({ "times": 3 }));
    mock.order("pace", json!({ "warns": true }));
    apply_until(&project, || booted(&mock) == 4);

    let nodes = ["cp-1", "cp-2", "cp-3", "w"].map(|name| mock.vm(&format!("shop-{name}"))["node"].clone());
    assert_eq!(nodes, ["pve1", "pve2", "pve3", "pve2"]);
    assert_eq!(mock.list("downloads").len(), 3, "once for each node");
    assert_eq!(mock.vms_called("rival").iter().filter(|vm| vm["config"] == json!({ "name": "rival" })).count(), 3);
    let vm = mock.vm("shop-w");
    for (key, part) in [("cores", "3"), ("memory", "2048"), ("scsi0", "size=30G"), ("scsi1", "serial=data,size=1536M")]
    {
        assert!(text(&vm["config"][key]).contains(part), "{key}: {vm:#}");
    }
    assert!(text(&vm["config"]["net0"]).ends_with(",bridge=vmbr1,tag=20"));
    assert!(text(&vm["seed"]["user-data"]).contains(project.read(".ssh/id_ed25519.pub").split(' ').nth(1).unwrap()));

    let ran = project.ok(DESTROY).says(&format!("local-lvm:vm-{}-disk-1", vm["vmid"])).says("clusterplan_shop_w_");
    assert_eq!((mock.list("vms").len(), mock.volumes()), (3, Vec::new()));
    let secret = mock.token.rsplit('=').next().unwrap();
    ran.never_says(secret);
    assert!(!(project.all_files(".clusterplan") + &project.read("log")).contains(secret));
}

#[test]
fn without_zones_servers_spread_over_the_nodes_that_have_the_template() {
    let mock = proxmox();
    mock.template(9001, "pve1", "local-lvm");
    mock.template(9003, "pve3", "local-lvm");
    let before = (mock.list("vms"), mock.volumes());
    let pools = "[pools.cp]\nrole = \"server\"\ncount = 3\n[pools.w]\nrole = \"agent\"\ncount = 1\n";
    let project = project(&mock, &format!("template = \"Debian\"\n{pools}"));
    apply_until(&project, || booted(&mock) == 4);
    let servers = ["cp-1", "cp-2", "cp-3"].map(|name| mock.vm(&format!("shop-{name}"))["node"].clone());
    assert!(servers.contains(&"pve1".into()) && servers.contains(&"pve3".into()), "{servers:?}");
    project.ok(DESTROY);
    assert_eq!((mock.list("vms"), mock.volumes()), before);
}

/// Has each request of a create go wrong in turn. One that changes something also loses its answer, and also
/// has the apply killed, with its task still running when the next apply begins.
fn survives_every_fault(mock: &Mock, project: &Project, prepare: impl Fn(), volumes: usize) {
    prepare();
    let (vms, others, downloads) = (mock.list("vms").len(), mock.volumes().len(), mock.list("downloads").len());
    apply_until(project, || booted(mock) == 1);
    let requests: Vec<String> = mock.list("requests").iter().map(|request| text(request).to_owned()).collect();
    let downloads = mock.list("downloads").len().max(downloads);
    let first = requests.iter().position(|request| request.ends_with("/tasks")).unwrap();
    let last = requests.iter().position(|request| request.ends_with("/status/start")).unwrap();
    assert!(last - first > 20, "{requests:#?}");

    for (index, request) in requests.iter().enumerate().take(last + 1).skip(first) {
        for how in if request.starts_with("GET") { &["refuse"][..] } else { &["refuse", "lose", "hang"] } {
            prepare();
            mock.order("fault", json!({ "after": index, "how": how }));
            let has_struck = || mock.order("state", json!({}))["fault_is_due"] == false;
            Apply::start(project).reaches(|| has_struck() && (*how == "hang" || booted(mock) == 1));
            assert!(has_struck(), "{how} {request}: {}", project.read("log"));

            let (mut again, seen) = (Apply::start(project), mock.list("requests").len());
            if *how == "hang" {
                again.reaches(|| mock.list("requests")[seen..].iter().any(|request| text(request).contains("/tasks")));
                std::thread::sleep(Duration::from_millis(300));
                mock.order("pace", json!({ "held": false }));
            }
            assert!(again.reaches(|| booted(mock) == 1), "{how} {request}: {}", project.read("log"));
            let found = (mock.list("vms").len(), mock.volumes().len(), mock.list("downloads").len());
            assert_eq!(found, (vms + 1, others + volumes, downloads), "{how} {request}: {:?}", mock.volumes());
            let vm = mock.vm("shop-cp-1");
            let noted = text(&vm["config"]["description"]).split("ssh-ed25519 ").nth(1).unwrap().split('"').next();
            assert!(text(&vm["seed"]["user-data"]).contains(noted.unwrap()), "{how} {request}: another host key");
        }
    }
}

#[test]
fn a_create_from_an_image_survives_a_fault_at_every_request() {
    let mock = proxmox();
    let project = project(&mock, &format!("{}disks.data = \"1GiB\"\n{SERVER}", mock.image(IMAGE)));
    mock.order("pace", json!({ "seconds": 0 }));
    survives_every_fault(&mock, &project, || drop(mock.order("reset", json!({ "nodes": 1 }))), 3);
}

#[test]
fn a_clone_to_another_node_survives_a_fault_at_every_request() {
    let mock = proxmox();
    let project = project(&mock, &format!("template = 9000\nstorage = \"nas\"\nnode = \"pve2\"\n{SERVER}"));
    mock.order("pace", json!({ "seconds": 0 }));
    let prepare = || {
        mock.order("reset", json!({ "nodes": 2 }));
        mock.template(9000, "pve1", "nas");
    };
    survives_every_fault(&mock, &project, prepare, 3);
}

#[test]
fn a_delete_that_fails_at_any_change_is_finished_by_the_next() {
    let (mock, project) = with_one_vm("");
    let before = mock.list("requests").len();
    project.ok(DESTROY);
    let requests = mock.list("requests").split_off(before);
    let first = requests.iter().position(|request| text(request).ends_with("/shutdown")).unwrap();
    for request in requests[first..].iter().filter(|each| !text(each).starts_with("GET")) {
        apply_until(&project, || booted(&mock) == 1);
        mock.order("fault", json!({ "after": 0, "how": "refuse", "request": request }));
        project.run(DESTROY).exits(1).says("Service Unavailable");
        project.ok(DESTROY);
        assert_eq!((mock.list("vms"), mock.volumes()), (Vec::new(), Vec::new()), "{request}");
    }
}

#[test]
fn a_vm_is_ours_by_its_mark_alone() {
    let (mock, project) = with_one_vm("");
    let ours = mock.vm("shop-cp-1");
    mock.api(&format!("POST {}/clone", path(&ours)), json!({ "newid": 200, "name": "shop-cp-1" }));
    // As a backup that is restored under another number.
    let mut restored = json!({ "vmid": 201 });
    ["name", "description", "smbios1", "tags"].iter().for_each(|key| restored[key] = ours["config"][key].clone());
    mock.api("POST /nodes/pve2/qemu", restored);
    project.ok(DESTROY);
    assert_eq!(mock.list("vms").iter().map(|vm| &vm["vmid"]).collect::<Vec<_>>(), [200, 201]);

    // A copy that takes the number of the original too.
    mock.api("POST /nodes/pve1/qemu/200/clone", json!({ "newid": ours["vmid"], "name": "shop-cp-1" }));
    let (vms, changed) = (mock.list("vms"), changes(&mock));
    project.run("apply --yes --allow-destroy").exits(1).says("without this cluster's mark");
    project.run(DESTROY);
    assert_eq!((mock.list("vms"), changes(&mock)), (vms, changed));
}

#[test]
fn a_vm_that_cannot_be_seen_is_unknown_and_never_made_again() {
    let (mock, project) = with_one_vm("");
    let vm = mock.vm("shop-cp-1");
    let (vmid, changed) = (&vm["vmid"], changes(&mock));
    let is_unknown = |words: &str| project.run("apply --yes --allow-destroy").exits(1).says(words).says("0 to add");

    mock.grant(json!({ "/": privileges(), "/vms": [] }));
    is_unknown("give it VM.Audit on /vms,");
    mock.grant(json!({ "/": privileges(), format!("/vms/{vmid}"): [] }));
    is_unknown(&format!("may not see the VM {vmid}"));
    mock.grant(json!({ "/": privileges() }));
    mock.api(&format!("PUT {}/config", path(&vm)), json!({ "name": "renamed" }));
    is_unknown("has been renamed");
    assert_eq!(changes(&mock), changed);

    mock.order("reset", json!({ "nodes": 3 }));
    project.edit("role = ", "zone = \"pve3\"\nrole = ");
    apply_until(&project, || booted(&mock) == 1);
    project.edit("zone = \"pve3\"\n", "");
    mock.order("node", json!({ "name": "pve3", "up": false }));
    is_unknown("shop-cp-1 is on the Proxmox node pve3, which is down");
    mock.order("node", json!({ "name": "pve3", "up": true }));
    mock.order("node", json!({ "name": "pve2", "up": false }));
    project.ok(DESTROY);
    assert_eq!(mock.list("vms"), [Value::Null; 0]);
}

#[test]
fn a_node_that_is_down_hides_only_its_own_vms() {
    let mock = proxmox();
    let agent = "[nodes.w]\nrole = \"agent\"\nzone = \"pve3\"\n";
    let project = project(&mock, &format!("{}{SERVER}zone = \"pve1\"\n{agent}", mock.image(IMAGE)));
    apply_until(&project, || booted(&mock) == 2);
    mock.order("node", json!({ "name": "pve3", "up": false }));
    let plan = project.plan();
    assert_eq!(plan.blocked(), ["w"]);
    assert!(
        plan.0["blocked"].to_string().contains("pve3, which is down")
            && plan.ids().iter().all(|id| !id.ends_with("/w"))
    );
}

#[test]
fn disks_grow_and_never_shrink_and_peoples_notes_stay() {
    let (mock, project) = with_one_vm("disks.data = \"2GiB\"\n");
    let vm = mock.vm("shop-cp-1");
    let notes = format!("Ask Ann.\r\n{}\r\nOr Bob.", text(&vm["config"]["description"]));
    mock.api(&format!("PUT {}/config", path(&vm)), json!({ "description": notes }));
    project.edit("disks.data = \"2GiB\"", "cpus = 4\ndisk = \"40GiB\"\ndisks = { data = \"3GiB\", logs = \"1GiB\" }");
    apply_until(&project, || mock.vm("shop-cp-1")["config"]["cores"] == "4" && booted(&mock) == 1);
    let config = &mock.vm("shop-cp-1")["config"];
    for (key, part) in [("scsi0", "size=40G"), ("scsi1", "size=3G"), ("scsi2", "size=1G"), ("description", "Or Bob.")] {
        assert!(text(&config[key]).contains(part), "{key}: {config:#}");
    }
    assert_eq!(config["smbios1"], vm["config"]["smbios1"]);

    let changed = changes(&mock);
    mock.api(&format!("PUT {}/resize", path(&vm)), json!({ "disk": "scsi1", "size": "+1G" }));
    project.run("apply --yes --allow-destroy").exits(1).says("`disks`");
    project.edit("3GiB", "4GiB");
    project.edit("40GiB", "39GiB");
    project.run("apply --yes --allow-destroy").exits(1).says("`disk`");
    assert_eq!(changes(&mock), changed);
}

#[test]
fn deleting_spares_the_disks_that_we_did_not_make() {
    let (mock, project) = with_one_vm("");
    let vm = mock.vm("shop-cp-1");
    let (configure, csi) = (format!("PUT {}/config", path(&vm)), mock.attach_csi_volume(&vm));
    let loose = json!({ "vmid": 100, "filename": "vm-100-loose", "size": "1G" });
    mock.api("POST /nodes/pve1/storage/local-lvm/content", loose);
    let changed = changes(&mock);

    mock.api(&configure, json!({ "scsi5": "local-lvm:1" }));
    project.run(DESTROY).exits(1).says("what we did not make: local-lvm:vm-100-disk-1");
    mock.api(&configure, json!({ "delete": "scsi5" }));
    project.run(DESTROY).exits(1).says("what we did not make: local-lvm:vm-100-disk-1");
    project.edit("role = ", "proxmox.vlan = 7\nrole = ");
    project.run("apply --yes --allow-destroy").exits(1).says("what we did not make");
    mock.api(&configure, json!({ "delete": "unused0" }));
    mock.api(&configure, json!({ "protection": 1 }));
    project.run(DESTROY).exits(1).says("is protected in Proxmox").never_says("delete-machine");
    assert_eq!((changes(&mock), booted(&mock)), (changed, 1));

    mock.api(&configure, json!({ "protection": 0 }));
    project.ok(DESTROY).says("local-lvm:vm-100-disk-0").never_says(&csi);
    assert_eq!(mock.volumes(), ["local-lvm:vm-100-loose", &csi]);
}

#[test]
fn the_certificate_and_the_token_are_checked() {
    let (mock, other) = (proxmox(), proxmox());
    let mut project = project(&mock, &(mock.image(IMAGE) + SERVER));
    let pinned = format!("fingerprint = \"{}\"", mock.fingerprint);
    let original = project.read("cluster.toml");
    for (trust, is_right) in [
        (format!("fingerprint = \"{}\"", other.fingerprint), false),
        (format!("ca = {:?}", other.ca()), false),
        (String::new(), false),
        (format!("ca = {:?}", mock.ca()), true),
        (pinned.to_lowercase().replace(':', ""), true),
    ] {
        project.set(&original.replace(&pinned, &trust));
        if is_right {
            project.ok("plan").says("1 to add");
        } else {
            project.run("plan").exits(1).says("Proxmox is not trusted");
            assert_eq!(mock.list("requests").len(), 0, "the token was sent");
        }
    }
    for (token, words) in [(other.token.as_str(), "does not accept the token"), ("hunter2hunter2", "USER@REALM")] {
        project.environment.insert("PROXMOX_TOKEN".into(), token.into());
        project.run("plan").exits(1).says(words).never_says(token.rsplit('=').next().unwrap());
    }
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let mock = proxmox();
    mock.template(9000, "pve1", "local-lvm");
    let image = mock.image(IMAGE);
    for (command, keys, words) in [
        ("validate", String::new(), "`proxmox.image` is missing"),
        ("validate", format!("{image}template = 9000"), "are both set"),
        ("validate", image.replace("https://images.invalid", ""), "no token read a path"),
        ("validate", format!("{image}bridge = \"vmbr0,tag=9\""), "`proxmox.bridge` is not valid"),
        ("validate", format!("{image}vlan = 4095"), "from 1 to 4094"),
        ("validate", format!("{image}storgae = \"nas\""), "did you mean `storage`?"),
        ("plan", format!("{image}node = \"pve9\""), "name one of pve1, pve2, pve3"),
        ("plan", format!("{image}storage = \"local\""), "does not take the content `images`"),
        ("plan", format!("{image}file_storage = \"ceph\""), "has no storage ceph"),
        ("plan", format!("{image}bridge = \"vmbr7\""), "has no bridge vmbr7"),
        ("plan", "template = \"ubuntu\"".into(), "has a template ubuntu"),
        ("plan", "template = 9000\nnode = \"pve2\"".into(), "only from and to shared storage"),
        ("plan", "template = 9000\ndisk = \"2GiB\"".into(), "comes with 3072MiB"),
    ] {
        project(&mock, &format!("{keys}\n{SERVER}")).run(command).exits(1).says(words);
    }
    assert_eq!(changes(&mock), 0);

    let project = project(&mock, &format!("image = \"{IMAGE}\"\nchecksum = \"{}\"\n{SERVER}", "0".repeat(64)));
    project.run("apply --yes").exits(1).says("checksum mismatch");
    assert!(mock.list("volumes").iter().all(|volume| !text(&volume["volid"]).contains("clusterplan")));
}

#[test]
fn a_vm_whose_resize_fails_is_started_again() {
    let (mock, project) = with_one_vm("");
    let (vm, before) = (mock.vm("shop-cp-1"), mock.list("requests").len());
    let resize = mock.list("requests").into_iter().find(|request| text(request).ends_with("/resize")).unwrap();
    project.edit("role = ", "proxmox.disk = \"40GiB\"\nrole = ");
    mock.order("fault", json!({ "after": 0, "how": "refuse", "request": resize }));
    project.run("apply --yes").exits(1).says("Service Unavailable");
    assert!(mock.list("requests")[before..].iter().any(|request| text(request).ends_with("/shutdown")));
    assert_eq!((booted(&mock), &mock.vm("shop-cp-1")["config"]["scsi0"]), (1, &vm["config"]["scsi0"]));
}
