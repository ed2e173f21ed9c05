//! A node's data folder, and where the API listens: set once, and then refused any change.

use crate::support::{Project, cluster};

fn with(settings: &str, of_server: &str) -> String {
    let file = cluster(1, 1).replace("[cluster]\n", &format!("[cluster]\n{settings}\n"));
    file.replace("[nodes]", &format!("[defaults.server]\n{of_server}\n[nodes]"))
}

#[test]
fn none_can_be_set_changed_or_taken_out_later() {
    for (name, [first, second]) in [
        ("api_port", ["8443", "9443"].map(|port| with(&format!("api_port = {port}"), ""))),
        ("data_dir", ["/mnt/a", "/mnt/b"].map(|path| with("", &format!("data_dir = '{path}'")))),
        ("bind_address", ["192.0.2.1", "192.0.2.2"].map(|address| with("", &format!("bind_address = '{address}'")))),
    ] {
        let plain = with("", "");
        for (before, after) in [(&plain, &first), (&first, &second), (&first, &plain)] {
            let project = Project::applied(before);
            project.set(after);
            project.run("apply --yes").exits(1).says(&format!("`{name}` cannot change"));
        }
    }
}

#[test]
fn another_spelling_is_no_change() {
    let project = Project::applied(&with("", "data_dir = '/mnt/a'"));
    project.set(&with("api_port = 6443", "data_dir = ' /mnt//a/ '\nbind_address = '0.0.0.0'"));
    assert!(project.plan().ids().is_empty());
}

#[test]
fn a_nodes_files_follow_its_folder_and_the_endpoint_follows_the_port() {
    let project = Project::applied(&with("api_port = 8443\nvip = '192.0.2.10'", "data_dir = '/mnt/a'"));
    assert_eq!(project.ok("status --format json").json()["endpoint"], "192.0.2.10:8443");
    project.edit("data_dir =", "kubelet.maxPods = 99\ndata_dir =");
    project.ok("plan").says("/mnt/a/agent/etc/kubelet.conf.d");
    project.edit("data_dir =", "files.'/mnt/a/server/tls/x' = { content = '' }\ndata_dir =");
    project.run("validate").exits(1).says("cannot be in `files`");
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    for (settings, of_server, words) in [
        ("api_port = 0", "", "from 1 to 65534"),
        ("api_port = 70000", "", "from 1 to 65534"),
        ("api_port = 2378", "", "needs that port"),
        ("api_port = 31000", "", "node ports"),
        ("api_port = 443", "", "Traefik takes port 443"),
        ("", "data_dir = 'data'", "absolute path"),
        ("", "data_dir = '/mnt/../etc'", "absolute path"),
        ("", "data_dir = '/mnt/my disk'", "absolute path"),
        ("", "data_dir = '/'", "holds nothing else"),
        ("", "data_dir = '/var/lib/'", "holds nothing else"),
        ("", "data_dir = '/run/k3s'", "emptied at boot"),
        ("", "bind_address = 'localhost'", "other nodes reach"),
        ("", "bind_address = '127.0.0.1'", "other nodes reach"),
        ("vip = '192.0.2.10'", "bind_address = '192.0.2.1'", "`cluster.vip` too"),
        ("", "k3s.data-dir = '/mnt/a'", "set the node's `data_dir`"),
    ] {
        Project::simulated(&with(settings, of_server)).run("apply --yes").exits(1).says(words);
    }
}
