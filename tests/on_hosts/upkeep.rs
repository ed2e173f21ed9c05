//! Looking after a running cluster: patching, credentials, snapshots and restores.

use crate::kills::kill_at;
use crate::lab::{Lab, address, eventually, nodes_in_order};
use crate::support::{Project, node};
use crate::watchers::during;

fn three_and_one(lab: &Lab) -> Project {
    let names = ["cp-1", "cp-2", "cp-3", "w-1"];
    lab.project(&nodes_in_order(&names))
}

fn keep_in_s3(project: &mut Project, retention: usize) {
    project.append(&format!(
        "[snapshots]\nretention = {retention}\ns3 = {{ endpoint = \"http://10.77.0.1:8000\", \
         bucket = \"snapshots\", access_key = {{ env = \"ID\" }}, secret_key = {{ env = \"KEY\" }} }}\n"
    ));
    project.environment.extend([("ID".into(), "lab".into()), ("KEY".into(), "lab-secret".into())]);
}

#[test]
fn reboots_and_a_new_token_keep_the_api_up_and_a_restore_brings_back_wiped_servers() {
    let lab = Lab::up(4);
    let mut project = three_and_one(&lab);
    project.apply();
    let kubectl = lab.kubectl(&project);
    kubectl.ok("create configmap before");
    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    kubectl.ok("create configmap after");
    let agent_token = lab.on(1, "cat /etc/rancher/k3s/agent-token");

    project.edit("[artifacts]", "token = { env = \"TOKEN\" }\n[artifacts]");
    project.environment.insert("TOKEN".into(), "K10-MARKER".into());
    project.run("plan").exits(1).says("starts with K10").never_says("MARKER");
    project.environment.insert("TOKEN".into(), "*MARKER: $1".into());
    let seen =
        during(&kubectl, &[1, 2, 3], "token", || _ = project.apply().says("need the old token").never_says("MARKER"));
    assert_eq!(seen.outages, 0);
    assert!(
        (1..=3).all(|host| lab.on(host, "cat /var/lib/rancher/k3s/server/token").ends_with("::server:*MARKER: $1"))
    );

    lab.on(4, "touch /run/reboot-required");
    project.run("status").says("pending");
    assert_eq!(project.run("plan --reboot=needed --format json").json()["summary"]["change"], 1);
    project.write("patch.sh", "\u{feff}echo \"$CLUSTERPLAN_NODE\" >/root/patched\r\n");
    let before = lab.boot_ids(4);
    let seen = during(&kubectl, &[1, 2, 3], "reboot", || _ = project.ok("apply --yes --reboot --run patch.sh"));
    assert_eq!(seen.outages, 0);
    assert!(lab.boot_ids(4).iter().zip(before).all(|(now, before)| *now != before));
    let reported = kubectl.ok("get nodes -o jsonpath={..bootID}");
    assert_eq!(reported, lab.boot_ids(4).join(" "), "each Node has reported from its new boot");
    assert_eq!((lab.on(4, "cat /root/patched"), kubectl.ready_nodes().len()), ("w-1".into(), 4));

    // It was taken under the former token.
    project.ok("snapshot list").says(&snapshot).says("pre-change-");
    project.ok(&format!("snapshot download {snapshot} --to backups"));
    assert!(!project.read(&format!("backups/{snapshot}.token")).contains("MARKER"));
    // Of the tokens, only `cluster.token` outlives the servers.
    project.shell(&format!("mv backups/{snapshot}.token token; rm backups/{snapshot}.agent-token")).exits(0);
    project.edit("{ env = \"TOKEN\" }", "{ file = \"token\" }");
    (1..=3).for_each(|host| lab.power("wipe", host));
    project.run("plan").exits(1).says("snapshot restore");

    let restore = format!("snapshot restore backups/{snapshot} --yes --allow-destroy");
    project.run(&restore.replace(" --allow-destroy", "")).exits(1).says("since 20").says("--allow-destroy");
    kill_at(&project, &restore, "rejoin/cp-2: starting", 1000);
    project.run("apply --yes").exits(1).says("a restore is unfinished");
    project.ok(&restore).never_says("reset-server");
    project.ok("plan --detailed-exitcode");
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-2", "cp-3"]);
    kubectl.ok("get configmap before");
    kubectl.run("get configmap after").exits(1).says("NotFound");
    eventually("all is healthy", || project.run("status").code == 0);
    assert_eq!(lab.on(1, "cat /etc/rancher/k3s/agent-token"), agent_token);

    // Two servers are lost for good, and the third carries on with what it has.
    kubectl.ok("create configmap latest");
    (2..=3).for_each(|host| lab.power("wipe", host));
    project.run("status").exits(1).says("ApiAnswers").says("w-1");
    project.remove("cp-3");
    project.ok("snapshot restore --from-server cp-1 --yes --allow-destroy");
    kubectl.ok("get configmap latest");
    eventually("cp-3 is seen to be gone", || project.plan().blocked().is_empty());
    project.apply();
    assert_eq!(lab.etcd_members(2), ["cp-1", "cp-2"]);
}

#[test]
fn one_server_is_restored_from_s3_and_given_new_certificates() {
    let lab = Lab::up(2);
    lab.on(1, "echo CATTLE_NEW_SIGNED_CERT_EXPIRATION_DAYS=30 >/etc/default/k3s");
    let mut project = lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "")));
    keep_in_s3(&mut project, 1);
    project.append("schedule = \"0 3 29 2 *\"\n");
    project.apply().never_says("lab-secret");
    project.ok("plan").says("certificates on cp-1, w-1 expire from");
    lab.on(1, "rm /etc/default/k3s");
    project.ok("apply --yes --rotate-certs").says("revoke nothing");
    project.ok("plan").never_says("expire");

    // Later ones do not push it out of S3, although `retention` is 1.
    let early = project.ok("snapshot save").stdout.trim().to_owned();

    // The Node still reads Ready when a script has restarted K3s, or has left it stopped for a while.
    let kubectl = lab.kubectl(&project);
    for restart in [
        "systemctl start k3s-agent",
        "systemd-run --on-active=5 --timer-property=AccuracySec=100ms systemctl start k3s-agent",
    ] {
        project.write("patch.sh", &format!("systemctl stop k3s-agent; date -u +%FT%TZ >/root/stopped; {restart}"));
        project.ok("apply --yes --reboot=needed --run patch.sh --only w-1");
        let renewed = kubectl.ok("get lease w-1 --namespace kube-node-lease -o jsonpath={.spec.renewTime}");
        let reported = kubectl.ok("get node w-1 -o jsonpath={.status.conditions[-1].lastHeartbeatTime}");
        assert!(renewed.max(reported) > lab.on(2, "cat /root/stopped"), "{restart}");
    }

    kubectl.ok("create clusterrolebinding readers --clusterrole=view --group=readers");
    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    kubectl.ok("delete clusterrolebinding readers");
    let restore = |name: &str| project.run(&format!("snapshot restore {name} --yes --allow-destroy"));

    // Nothing stops for a restore that cannot work.
    project.ok(&format!("snapshot download {snapshot}"));
    project
        .shell(&format!("head -c -1 {snapshot} >damaged; mv {snapshot} foreign; echo wrong >foreign.token"))
        .exits(0);
    let before = lab.invocation(1);
    restore("damaged").exits(1).says("nothing was stopped");
    restore("typo").exits(1).says("nor S3 has a snapshot typo");
    restore("foreign").exits(1).says("token is another").says("nothing was stopped");
    let db = "/var/lib/rancher/k3s/server/db";
    lab.on(1, &format!("mount --bind {db}/etcd {db}/etcd"));
    restore(&snapshot).exits(1).says("is a mount point").says("nothing was stopped");
    lab.on(1, &format!("umount {db}/etcd; rm {db}/snapshots/*"));
    assert_eq!(lab.invocation(1), before);

    // Only K3s sees a snapshot in S3, and its wrong token leaves the data as it was.
    project.write(&format!("{early}.token"), "wrong");
    restore(&early).exits(1).says("different token").says("has its former data again");
    lab.on(1, &format!("test -d {db}/etcd/member/wal; rm {db}/snapshots/*"));
    restore(&snapshot).exits(0).says("from S3").says(&format!("gives up the unfinished restore of {early}"));
    project.ok("snapshot list").says("S3");

    let user = crate::kubectl::Kubectl::with(
        &lab,
        "user",
        &project.ok("kubeconfig --user ada --group readers --ttl 2h").stdout,
    );
    user.ok("get pods");
    user.run("get secrets").exits(1).says("User \"ada\" cannot list");
    let lasts = |seconds| {
        let certificate =
            format!("echo {} | base64 -d", user.ok("config view --raw -o jsonpath={..client-certificate-data}"));
        project.shell(&format!("{certificate} | openssl x509 -noout -checkend {seconds}")).code == 0
    };
    assert!(lasts(3600) && !lasts(7300));

    // A rebuilt node starts empty, and a server's snapshots outlive it.
    lab.on(2, "touch /var/lib/rancher/k3s/agent/leftover");
    project.ok("apply --yes --allow-destroy --replace w-1");
    lab.on(2, "test ! -e /var/lib/rancher/k3s/agent/leftover");
    // The token is rotated, and the server stops before it has stored the new one.
    project.edit("[artifacts]", "token = { file = \"token\" }\n[artifacts]");
    project.write("token", "another");
    let files = "/etc/rancher/k3s/token /var/lib/clusterplan/applied/token";
    lab.on(1, &format!("tar -cPf /root/old.tar {files}"));
    project.edit("[nodes]", "server.k3s.etcd-snapshot-compress = true\n[nodes]");
    project.apply();
    lab.on(1, "systemctl stop k3s; tar -xPf /root/old.tar; printf another >/var/lib/clusterplan/next-token");
    project.apply();

    let compressed = project.ok("snapshot save").stdout.trim().to_owned();
    assert!(compressed.ends_with(".zip"));
    restore(&compressed).exits(0);
    let last = project.ok("snapshot save").stdout.trim().to_owned();
    project.ok("destroy --yes --allow-destroy").says("keeps 4 snapshots");
    project.ok("snapshot list").says(&last);
}

#[test]
fn servers_with_the_newest_etcd_come_and_go_and_each_keeps_its_own_snapshots_in_s3() {
    let lab = Lab::up(3);
    for host in 1..=3 {
        // `kubeadm/prepare.sh --all` builds it.
        lab.on(host, "ln -s /opt/lab/etcd-3.7.5/usr/local/bin /etc/lab-etcd; /etc/lab-etcd/etcd --version");
    }
    let mut project = lab.project(&(node("cp-1", &address(1), "") + &node("cp-10", &address(2), "")));
    project.edit("[nodes]", "server.k3s.etcd-snapshot-schedule-cron = \"@every 4s\"\n[nodes]");
    // More than K3s keeps in S3 by default.
    keep_in_s3(&mut project, 6);
    project.apply();
    let before = [1, 2].map(|host| lab.invocation(host));
    project.edit("[snapshots]", &(node("cp-3", &address(3), "") + "[snapshots]"));
    project.apply();
    assert_eq!([1, 2].map(|host| lab.invocation(host)), before);
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-10", "cp-3"]);
    let statuses = lab.run(&["etcdctl", "h1", "endpoint", "status", "--cluster", "-w", "json"]).exits(0).json();
    assert_eq!([0, 1, 2].map(|member| &statuses[member]["Status"]["version"]), ["3.7.5"; 3]);

    let in_s3 = || {
        let listed = lab.on(1, "k3s etcd-snapshot ls | awk '/^etcd-snapshot.* s3:/ { print $1 }'");
        ["-cp-1-", "-cp-10-", "-cp-3-"]
            .map(|server| listed.lines().filter(|name| name.contains(server)).map(String::from).collect::<Vec<_>>())
    };
    eventually("each server has one in S3", || in_s3().iter().all(|names| !names.is_empty()));
    let oldest = in_s3().map(|names| names[0].clone());
    eventually("each server has pruned its own to six", || {
        in_s3().iter().zip(&oldest).all(|(names, oldest)| names.len() == 6 && !names.contains(oldest))
    });

    project.remove("cp-10");
    project.apply();
    assert_eq!(lab.etcd_members(1), ["cp-1", "cp-3"]);
    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    project.ok(&format!("snapshot download {snapshot}"));
    project.ok(&format!("snapshot restore ./{snapshot} --yes --allow-destroy"));
    assert_eq!(lab.etcd_members(3), ["cp-1", "cp-3"]);
}
