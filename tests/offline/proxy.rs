//! `[proxy]`, with no host.

use crate::support::{Project, cluster, node};

const PROXY: &str = "[proxy]\nhttp = 'http://proxy.example.com:3128'\n";

fn with(proxy: &str, file: &str) -> String {
    format!("{proxy}\n{file}")
}

/// What the plan that brings this table would write on the nodes.
fn shown(proxy: &str) -> String {
    let project = Project::applied(&cluster(1, 1));
    project.set(&with(proxy, &cluster(1, 1)));
    project.ok("plan --format json").stdout
}

#[test]
fn it_restarts_every_node_once_and_a_new_node_restarts_none() {
    let project = Project::applied(&cluster(1, 1));
    project.set(&with(PROXY, &cluster(1, 1)));
    assert_eq!(project.plan().disruptive(), ["restart/cp-1", "restart/w-1"]);
    project.apply();
    project.append(&node("w-2", "192.0.2.22", ""));
    assert_eq!(project.plan().disruptive(), ["join-agent/w-2"]);
}

#[test]
fn the_clusters_own_networks_and_names_go_past_it() {
    let plan = shown(&format!("{PROXY}no_proxy = ['example.org']"));
    for text in [
        "HTTPS_PROXY=http://proxy.example.com:3128",
        "http_proxy=http://proxy.example.com:3128",
        "no_proxy=.svc,10.0.0.0/8,10.42.0.0/16,10.43.0.0/16,100.64.0.0/10,127.0.0.1,172.16.0.0/12,192.168.0.0/16,::1,example.org,\
         fc00::/7,localhost,.cluster.local",
    ] {
        assert!(plan.contains(text), "{text} is missing from {plan}");
    }
    let narrow = shown(&format!("{PROXY}[network]\nnode_cidrs = ['192.0.2.0/24']"));
    assert!(narrow.contains("192.0.2.0/24") && !narrow.contains("10.0.0.0/8"));
}

#[test]
fn it_is_read_as_people_write_it() {
    let project = Project::applied(&with(&format!("{PROXY}no_proxy = ['.example.org', '192.0.2.7']"), &cluster(1, 0)));
    let typed = "[proxy]\nhttp = ' HTTP://Proxy.Example.com:3128/ '\nno_proxy = '192.0.2.7, *.Example.org,,localhost'";
    project.set(&with(typed, &cluster(1, 0)));
    assert!(project.plan().ids().is_empty());
}

#[test]
fn its_login_is_never_shown() {
    let plan = shown(&format!("{PROXY}username = 'MARKER'\npassword = {{ env = 'P' }}"));
    assert!(plan.contains("clusterplan-http-proxy") && !plan.contains("MARKER"), "{plan}");
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    for (table, words) in [
        ("no_proxy = ['a']", "has no `http`"),
        ("http = 'proxy.example.com:3128'", "write a URL"),
        ("http = 'socks5://proxy:1080'", "write a URL"),
        ("http = 'http://proxy:3128/proxy.pac'", "write a URL"),
        ("http = 'http://me:MARKER@proxy:3128'", "`username` and `password`"),
        ("http = 'http://proxy'\nusername = 'me'", "go together"),
        ("http = 'http://proxy'\nno_proxy = ['$(id)']", "write a name"),
        ("http = 'http://proxy'\nno_proxy = ['10.1.2.3/8']", "starts at"),
    ] {
        let project = Project::new(&with(&format!("[proxy]\n{table}"), &cluster(1, 0)));
        project.run("validate").exits(1).says(words).never_says("MARKER");
    }
}
