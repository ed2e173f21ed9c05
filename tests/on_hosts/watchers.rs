//! Clients that use the cluster while it is being changed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::kubectl::Kubectl;
use crate::lab::address;

#[derive(Debug, Default)]
pub struct Witnessed {
    /// The ConfigMaps whose creation was acknowledged.
    pub written: Vec<String>,
    /// Rounds in which no server took a write, although each was tried twice.
    pub outages: usize,
    pub fewest_pods: Option<usize>,
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Writes through the servers on `hosts`, and counts the web pods if there are any, for as long as `change` runs.
pub fn during(kubectl: &Kubectl<'_>, hosts: &[usize], prefix: &str, change: impl FnOnce()) -> Witnessed {
    let is_over = AtomicBool::new(false);
    let has_pods = kubectl.ready_pods() != Some(0);
    let witness = || {
        let mut seen = Witnessed::default();
        for round in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let attempts =
                hosts.iter().chain(hosts).zip(0..).map(|(host, attempt)| (host, format!("{prefix}-{round}-{attempt}")));
            let create = |(host, name): &(&usize, String)| {
                kubectl.run(&format!("-s https://{}:6443 create configmap {name}", address(**host))).code == 0
            };
            match attempts.into_iter().find(create) {
                Some((host, name)) => {
                    seen.written.push(name);
                    let server = has_pods.then(|| format!("-s https://{}:6443", address(*host)));
                    let pods = server.and_then(|server| kubectl.ready_pods_at(&server));
                    seen.fewest_pods = seen.fewest_pods.into_iter().chain(pods).min();
                }
                None => seen.outages += 1,
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        seen
    };
    let seen = std::thread::scope(|scope| {
        let (witness, stop) = (scope.spawn(witness), Stop(&is_over));
        change();
        drop(stop);
        witness.join().unwrap()
    });
    let present = kubectl.ok("get configmaps -o name");
    assert!(seen.written.len() > 2, "{seen:?}");
    assert!(seen.written.iter().all(|name| present.contains(&format!("configmap/{name}\n"))), "{seen:?}\n{present}");
    seen
}
