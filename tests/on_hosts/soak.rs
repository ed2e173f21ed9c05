//! Long runs under a client that writes, for `tests/soak`: rollouts that are killed again and again, and rival clones.
#![allow(dead_code, reason = "it uses a part of the modules that it shares with the other lab tests")]

mod bucket;
mod forecast_soak;
mod kubeadm_lab;
mod kubectl;
mod lab;
mod libvirt_lab;
mod libvirt_soak;
#[path = "../support/mod.rs"]
mod support;
mod watchers;

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::kubeadm_lab::{KubeadmLab, NEW, OLD};
use crate::lab::{Lab, address, eventually, nodes_in_order};
use crate::support::{Project, VERSION, node};
use crate::watchers::during;

const KILLS: usize = 20;
const APPLY: &str = "apply --yes --allow-destroy";
const RECOVERY: &str = "not begun, because it was down when this was planned";
const NODES: [&str; 4] = ["cp-1", "cp-2", "cp-3", "w-1"];
/// Where servers may be: the fifth host is the spare.
const SERVER_HOSTS: [usize; 4] = [1, 2, 3, 5];

/// An apply from a fresh clone.
struct Apply {
    process: Child,
    log: Receiver<String>,
    met_a_recovery: JoinHandle<bool>,
    _clone: Project,
}

#[derive(Debug, PartialEq)]
enum Ending {
    Killed,
    Done,
    /// A node that an earlier kill had left restarting came back after this plan was made.
    Outdated,
    Failed,
}

impl Apply {
    fn start(clone: Project) -> Self {
        let mut process = clone.command(APPLY).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, log)) = (BufReader::new(process.stderr.take().unwrap()).lines(), channel());
        let met_a_recovery = std::thread::spawn(move || {
            let lines = lines.map_while(Result::ok).inspect(|line| println!("{line}"));
            let lines = lines.inspect(|line| drop(sender.send(line.clone())));
            lines.filter(|line| line.contains(RECOVERY)).count() > 0
        });
        Apply { process, log, met_a_recovery, _clone: clone }
    }

    /// The next operation that begins within the limit.
    fn next_start(&self, limit: Duration) -> Option<String> {
        let deadline = Instant::now() + limit;
        let lines =
            std::iter::from_fn(|| self.log.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok());
        lines.filter_map(|line| Some(line.split_once("start  ")?.1.to_owned())).next()
    }

    fn kill(mut self) -> Ending {
        self.process.kill().unwrap();
        match self.process.wait().unwrap() {
            status if status.signal().is_some() => Ending::Killed,
            status if status.success() => Ending::Done,
            _ if self.met_a_recovery.join().unwrap() => Ending::Outdated,
            _ => Ending::Failed,
        }
    }
}

struct Soak<'a> {
    lab: &'a Lab,
    project: Project,
    random: TestRng,
    /// The longest that an operation runs before it is killed.
    longest_delay: Duration,
}

impl<'a> Soak<'a> {
    fn new(lab: &'a Lab, project: Project, longest_delay: Duration) -> Self {
        let seed = std::env::var("LAB_SEED").map_or(1, |seed| seed.parse().unwrap());
        Soak { lab, project, random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]), longest_delay }
    }

    /// A server that a killed apply left restarting blocks the others until it is back.
    fn remaining(&self) -> Vec<String> {
        eventually("nothing is blocked", || self.project.plan().blocked().is_empty());
        self.project.plan().ids().into_iter().filter(|id| !id.starts_with("barrier")).map(String::from).collect()
    }

    /// Kills applies at points that are spread over the whole rollout, and then lets one finish. Returns how many died.
    fn roll_out(&mut self, kills: usize) -> usize {
        let operations = self.remaining();
        // The operations that change a server take most of a rollout's time, and carry its risk.
        let weight = |id: &str| {
            if ["restart/", "join-server/", "remove-member/"].iter().any(|kind| id.starts_with(kind)) { 6 } else { 1 }
        };
        let weighted: Vec<usize> = (0..operations.len() - 1)
            .flat_map(|index| std::iter::repeat_n(index, weight(&operations[index])))
            .collect();
        let mut points: Vec<usize> =
            (0..kills).map(|_| weighted[self.random.random_range(0..weighted.len())]).collect();
        points.sort_unstable();

        let mut killed = 0;
        let mut outdated = 0;
        while killed < kills && !self.remaining().is_empty() {
            let apply = Apply::start(self.project.fresh_clone());
            let begun = std::iter::from_fn(|| apply.next_start(Duration::from_secs(900)))
                .find(|id| !operations[..points[killed]].contains(id));
            let delay = self.longest_delay.mul_f64(self.random.random::<f64>().powi(2));
            apply.next_start(delay);
            match apply.kill() {
                Ending::Killed => killed += 1,
                Ending::Done => break,
                Ending::Outdated if outdated < kills => outdated += 1,
                Ending::Outdated | Ending::Failed => panic!("an apply failed by itself, after {begun:?}"),
            }
            println!("kill {killed}: up to {delay:.1?} into {begun:?}");
        }
        self.remaining();
        let last = self.project.fresh_clone().run(APPLY);
        assert!(last.code == 0 || last.all().contains(RECOVERY), "{}", last.all());
        self.project.fresh_clone().apply();
        killed
    }

    /// No write is refused by all servers, and none that was acknowledged is lost.
    fn under_writes(&mut self, label: &str, change: impl FnOnce(&mut Self)) {
        // The second server is never replaced.
        let kubeconfig = self.project.ok("kubeconfig").stdout;
        let kubeconfig = SERVER_HOSTS.iter().fold(kubeconfig, |text, &host| text.replace(&address(host), &address(2)));
        let kubectl = kubectl::Kubectl::with(self.lab, "writer", &kubeconfig);
        let seen = during(&kubectl, &SERVER_HOSTS, label, || change(self));
        println!("{label}: {} writes were acknowledged, with {} outages", seen.written.len(), seen.outages);
        assert_eq!(seen.outages, 0);
        eventually("all is healthy", || self.project.run("status").code == 0);
    }

    fn run(mut self, [old, new]: [&str; 2], restarting_edit: &str, processes: &dyn Fn(usize) -> String) {
        self.project.apply();
        self.project.edit(old, new);
        self.under_writes("upgrade", |soak| assert_eq!(soak.roll_out(KILLS), KILLS));

        self.under_writes("replacement", |soak| {
            let (mut killed, mut servers) = (0, [("cp-1", 1), ("cp-4", 5)]);
            while killed < KILLS {
                let [(leaving, _), (joining, host)] = servers;
                soak.project.remove(leaving);
                soak.project.append(&node(joining, &address(host), ""));
                killed += soak.roll_out(KILLS - killed);
                servers.reverse();
            }
        });

        self.project.edit("[nodes]", &format!("{restarting_edit}\n[nodes]"));
        let is_declared = |host: &usize| self.project.read("cluster.toml").contains(&address(*host));
        let mut servers: Vec<usize> = SERVER_HOSTS.into_iter().filter(is_declared).collect();
        servers.rotate_left(self.random.random_range(0..3));
        self.under_writes("rivals", |soak| {
            let before: Vec<_> = servers.iter().map(|&host| processes(host)).collect();
            let [minority, mut majority] = [&servers[1..], &servers[..1]]
                .map(|hosts| Apply::start(soak.lab.clone_cut_off_from(hosts, &soak.project)));
            majority.process.wait().unwrap();
            minority.kill();
            let restarted: Vec<bool> =
                servers.iter().zip(before).map(|(&host, before)| processes(host) != before).collect();
            assert_eq!(restarted, [false, true, true]);
            soak.project.apply();
        });
    }
}

#[test]
fn k3s() {
    let (lab, old) = (Lab::up(5), "v1.33.4+k3s1");
    let project = lab.project(&nodes_in_order(&NODES));
    project.edit(VERSION, old);
    let soak = Soak::new(&lab, project, Duration::from_secs(10));
    soak.run([old, VERSION], "server.k3s.debug = true", &|host| lab.invocation(host));
}

#[test]
fn kubeadm() {
    let kubeadm = KubeadmLab::up(5);
    let soak = Soak::new(&kubeadm.lab, kubeadm.project(OLD, &NODES), Duration::from_secs(30));
    let api_server = |host| kubeadm.lab.on(host, "pgrep -x kube-apiserver");
    soak.run([OLD, NEW], "server.args.apiserver.event-ttl = \"2h\"", &api_server);
}
