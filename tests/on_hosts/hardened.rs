//! Hosts as people keep them: read-only, with their data on another disk, or on an old kernel's cgroups.

use crate::lab::{Lab, address};
use crate::support::{VERSION, node};

#[test]
fn a_host_with_a_read_only_usr_and_its_data_behind_a_link_is_installed_restored_and_cleared() {
    let lab = Lab::up(1);
    let project = lab.project(&node("cp-1", &address(1), "packages = [\"socat\"]"));
    lab.on(
        1,
        "printf '#!/bin/sh\\n' >/usr/sbin/transactional-update; chmod +x /usr/sbin/transactional-update
         mkdir -p /var/lib/rancher /mnt/disk /srv/disk; ln -s /mnt/disk/k3s /var/lib/rancher/k3s
         mount --bind -o ro /usr /usr",
    );
    project
        .run("apply --yes")
        .exits(1)
        .says("is a link to nothing")
        .says("socat")
        .says("transactional-update pkg install");

    lab.on(1, "mount -o remount,bind,rw /usr; apt-get install -qy socat iptables; mount -o remount,bind,ro /usr");
    lab.on(1, "mount --bind /srv/disk /mnt/disk; mkdir /mnt/disk/k3s; echo mine >/mnt/disk/k3s/notes");
    project.apply();
    let dns =
        "/opt/bin/k3s kubectl -n kube-system get pods -l k8s-app=kube-dns -o jsonpath={..containerStatuses..ready}";
    assert_eq!(lab.on(1, dns), "true", "a create ends only once CoreDNS is ready");
    lab.on(1, "test -d /srv/disk/k3s/server/db/etcd/member; systemctl show k3s -p ExecStart | grep -q /opt/bin/k3s");

    let snapshot = project.ok("snapshot save").stdout;
    lab.kubectl(&project).ok("create configmap later");
    project.ok(&format!("snapshot restore {snapshot} --yes --allow-destroy"));
    lab.kubectl(&project).run("get configmap later").exits(1).says("not found");
    project.ok("plan --detailed-exitcode");

    project.ok("destroy --yes --allow-destroy");
    let left = "mountpoint -q /mnt/disk; test -L /var/lib/rancher/k3s; find /mnt/disk/k3s /opt/bin -mindepth 1";
    assert_eq!(lab.on(1, left), "/mnt/disk/k3s/notes");
}

#[test]
fn a_kubelet_that_would_refuse_cgroup_v1_is_not_installed() {
    let lab = Lab::up(1);
    lab.on(
        1,
        "[ -e /sys/fs/cgroup/cgroup.controllers ] || exit 0
         printf 'memory\\t1\\t1\\t1\\n' >/run/cgroups; mount --bind /run/cgroups /proc/cgroups; mount -t tmpfs none /sys/fs/cgroup",
    );
    let project = lab.project(&node("cp-1", &address(1), ""));
    project.ok("plan");
    project.edit(VERSION, "v1.35.0+k3s1");
    project.run("apply --yes").exits(1).says("its host has cgroup v1").never_says("start  ");
    project.edit("[nodes]", "kubelet.failCgroupV1 = false\n[nodes]");
    project.ok("plan");
}
