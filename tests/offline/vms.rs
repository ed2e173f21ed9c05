//! The settings that the providers of VMs share, through libvirt's, in the simulator.

use crate::support::{Project, VERSION, on_kubeadm};

const STATIC: &str = "libvirt = { address = \"192.0.2.11-192.0.2.13/24\", gateway = \"192.0.2.1\" }\n";

/// It ends in the table of the servers' pool.
fn vms(rest: &str) -> String {
    format!(
        "[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n[defaults]\nprovider = \"libvirt\"\n\
         libvirt.image = \"https://example.com/one.qcow2\"\nlibvirt.checksum = \"{}\"\n\
         [pools.cp]\nrole = \"server\"\ncount = 3\n{rest}",
        "ab".repeat(32)
    )
}

fn on_talos(file: &str) -> String {
    file.replace(
        "+k3s1\"",
        "\"\ndistribution = 'talos'\nendpoint = 'api'\n[talos]\nversion = 'v1.12.6'\nsecrets.env = 'A'",
    )
}

/// Each machine's name and address.
fn addresses(project: &Project) -> Vec<String> {
    let model = project.model();
    let machines = model["instances"].as_object().unwrap().values();
    machines.map(|vm| format!("{} {}", vm["instance"]["name"], vm["settings"]["address"]).replace('"', "")).collect()
}

#[test]
fn each_starter_applies_as_it_is() {
    for flags in [
        "--provider libvirt",
        "--provider LIBVIRT --distribution kubeadm",
        "--provider lima",
        "--provider proxmox",
        "--provider native",
    ] {
        let project = Project::simulated("");
        project.ok(&format!("init {flags} -f new.toml"));
        project.set(&project.read("new.toml"));
        let provider = flags.split(' ').nth(1).unwrap().to_lowercase();
        assert_eq!(project.read("new.toml").contains(&format!("provider = \"{provider}\"")), provider != "native");
        project.apply();
    }
    Project::new("").run("init --lima --provider libvirt -f new.toml").says("cannot be used with");
}

#[test]
fn on_every_distribution_vms_are_made_resized_and_replaced_with_a_surge() {
    let file = vms("[pools.w]\nrole = \"agent\"\ncount = 1\n");
    for file in [on_kubeadm(&file), on_talos(&file), file] {
        let project = Project::applied(&file);
        project.edit("[defaults]", "[defaults]\nlibvirt.memory = \"8 gb\"\nlibvirt.disks = { Data = \"10G\" }");
        let plan = project.plan();
        assert!(plan.orders("drain/w-1", "update-machine/w-1") && plan.orders("uncordon/cp-2", "drain/cp-3"));
        project.apply().says("+ memory: 8192MiB");
        project.edit(&"ab".repeat(32), &"cd".repeat(32));
        project.ok("plan --detailed-exitcode");
        project.edit("one.qcow2", "two.qcow2");
        assert!(project.plan().orders("join-server/surge-server", "drain/cp-1"));
        project.apply().says("forced by `image`").says("delete the machine with its disks system, data");
        assert_eq!(addresses(&project).len(), 4);
    }
}

#[test]
fn a_pools_member_has_the_address_of_its_number_and_a_surge_only_one_that_is_set_aside() {
    let workers = "[pools.w]\nrole = \"agent\"\ncount = 3\n".to_owned()
        + &STATIC.replace(".2.1", ".2.2").replace(".2.2\"", ".2.1\"");
    let project = Project::applied(&vms(&format!("{STATIC}{workers}")));
    project.ok("sim set w-2 stopped");
    project.edit("\"agent\"\ncount = 3", "\"agent\"\ncount = 2");
    project.apply();
    assert_eq!(
        addresses(&project)[2..],
        ["shop-cp-3 192.0.2.13/24", "shop-w-1 192.0.2.21/24", "shop-w-3 192.0.2.23/24"]
    );
    project.edit("2.23/", "2.22/");
    project.run("plan").exits(1).says("w-3 would have 192.0.2.23, which is outside");
    project.edit("2.22/", "2.23/");

    project.ok("plan --replace cp-1").says("delete the machine").never_says("surge-server");
    project.edit("13/24\"", "13/24\", surge_address = \"192.0.2.19\"");
    project.ok("plan --detailed-exitcode");
    project.ok("plan --replace cp-1").says("surge-server").says("+ address: 192.0.2.19/24");
}

#[test]
fn vms_move_to_another_bridge_and_never_between_a_bridge_and_a_network() {
    let (bridged, routed) = (vms("libvirt.bridge = \"br0\"\n"), vms("libvirt.network = \"routed\"\n"));
    let project = Project::applied(&bridged);
    project.edit("br0", "br1");
    project.ok("plan").says("forced by `bridge`");
    project.set(&routed);
    project.run("plan").exits(1).says("`bridge` is \"br0\" on machines that exist");
    let project = Project::applied(&routed);
    project.set(&bridged);
    project.run("plan").exits(1).says("`network` is \"routed\" on machines that exist");
}

#[test]
fn no_disk_shrinks_or_goes() {
    let project = Project::applied(&vms("libvirt.disks = { data = \"10GiB\", logs = \"1GiB\" }\n"));
    let applied = project.read("cluster.toml");
    for (from, to) in [
        ("10GiB", "9GiB"),
        (", logs = \"1GiB\"", ""),
        ("libvirt.disks", "# "),
        ("libvirt.disks", "libvirt.disk = \"29G\"\nlibvirt.disks"),
    ] {
        project.set(&applied.replace(from, to));
        project.run("plan").exits(1).says("cannot get smaller");
    }
    project.set(&applied.replace("10GiB", "11GiB"));
    project.apply().says("update-machine/cp-1");
}

#[test]
fn a_vm_that_stays_unhealthy_is_made_anew() {
    let project = Project::applied(&vms("[pools.w]\nrole = \"agent\"\ncount = 1\n[remediation]\nafter = \"1s\"\n"));
    project.ok("sim set w-1 unreachable");
    project.apply().says("forced by `[remediation]`").says("with its disk system");
}

#[test]
fn mistakes_are_named_with_their_keys() {
    let one = |settings: &str| vms(&format!("[nodes.w]\nrole = \"agent\"\nlibvirt = {{ {settings} }}\n"));
    let fixed = |rest: &str| one(&format!("gateway = '192.0.2.1', {rest}"));
    for (file, words) in [
        (vms("").replace("libvirt.", "# "), "libvirt needs an image"),
        (vms("").replace("libvirt.checksum", "# "), "`libvirt.image` needs `libvirt.checksum`"),
        (one("checksum = 'abc'"), "SHA-256 or SHA-512"),
        (one("image = 'https://me:pw@example.com/a.img'"), "no login or query"),
        (one("image = 'https://example.com/a.raw.xz'"), "neither compressed"),
        (on_talos(&one("image = 'https://example.com/metal-amd64.raw'")), "the one for nocloud"),
        (one("cpu = 2"), "did you mean `cpus`?"),
        (one("cpus = 0"), "`libvirt.cpus` is not valid"),
        (one("memory = '4096'"), "with its unit"),
        (one("disks = { seed = '1G' }"), "a name of its own"),
        (one("disks = { 'a b' = '1G' }"), "a name of its own"),
        (one("authorized_keys = ['~/.ssh/id.pub']"), "list public keys"),
        (one("network = 'a', bridge = 'b'"), "not both"),
        (one("pool = '--all'"), "`libvirt.pool` is not valid"),
        (one("bridge = 'br0'"), "shares no network"),
        (one("address = '192.0.2.5/24'"), "needs `libvirt.gateway`"),
        (one("dns = ['192.0.2.1']"), "needs `libvirt.address`"),
        (fixed("address = '192.0.2.5'"), "with its prefix length"),
        (fixed("address = '192.0.2.5-192.0.2.6/24'"), "one IPv4 address"),
        (fixed("address = '192.0.2.255/24'"), "that hosts in 192.0.2.0/24 can have"),
        (fixed("address = '198.51.100.5/24'"), "an address in 198.51.100.0/24"),
        (one("address = '10.42.0.5/24', gateway = '10.42.0.1'"), "inside `pod_cidr`"),
        (fixed("address = '192.0.2.5/24'").replace("[defaults]", "vip = '192.0.2.5'\n[defaults]"), "also `vip`"),
        (
            fixed("address = '192.0.2.12/24'").replace("count = 3\n", &format!("count = 3\n{STATIC}")),
            "also an address of cp",
        ),
        (vms(&STATIC.replace("13/", "12/")), "the pool needs 3 addresses"),
    ] {
        Project::new(&file).run("validate").exits(1).says(words);
    }
}
