//! Each operation as several requests, between which anything may happen.

use std::time::Duration;

use clusterplan_engine::backend::{Operator, Step};
use clusterplan_engine::plan::{Kind, Operation};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::HostKey;
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::client::{Client, unreachable};
use super::invariants::{Before, check_not_interrupted};
use super::world::World;

const WAIT_LIMIT: Duration = Duration::from_secs(600);
const LOCK_PATIENCE: Duration = Duration::from_secs(45);

struct Running<'a> {
    client: &'a Client<'a>,
    operation: &'a Operation,
    step: &'a Step<'a>,
    began: Instant,
}

pub async fn run(client: &Client<'_>, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
    check_not_interrupted(&mut client.world(), operation, &client.interrupt);
    let running = Running { client, operation, step, began: Instant::now() };
    match (operation.kind(), running.host()) {
        (Kind::Restart, Some(host)) => {
            let stop = |world: &mut World| {
                world.stop(host);
                Ok(())
            };
            running.change(stop).await?;
            running.change(|world| running.simulate(world).map(|()| world.begin_start(host))).await?;
            running.until_ready(host).await
        }
        (Kind::Start, Some(host)) => {
            let start = |world: &mut World| {
                let was_running = world.hosts[host].is_running();
                running.simulate(world)?;
                if !was_running {
                    world.begin_start(host);
                }
                Ok(())
            };
            running.change(start).await?;
            running.until_ready(host).await
        }
        (Kind::Reboot, Some(host)) => {
            let seconds = client.world().random_up_to(30);
            running.change(|world| running.simulate(world).map(|()| world.power_off(host, seconds))).await?;
            running.until_ready(host).await
        }
        (Kind::RunScript | Kind::StageBinary | Kind::InitServer | Kind::Uninstall, _) => {
            running.work().await;
            running.change(|world| running.simulate(world)).await
        }
        (Kind::JoinServer | Kind::JoinAgent, _) => {
            running.work().await;
            running.change_cluster().await
        }
        (Kind::Drain, _) => {
            running.change_cluster().await?;
            running.work().await;
            Ok(())
        }
        _ => running.change_cluster().await,
    }
}

impl Running<'_> {
    fn host(&self) -> Option<&HostKey> {
        self.operation.target.as_ref().map(|target| &target.host)
    }

    async fn work(&self) {
        let seconds = self.client.world().random_up_to(20);
        sleep(Duration::from_secs(seconds)).await;
    }

    fn simulate(&self, world: &mut World) -> Result<(), Failure> {
        let result = world.simulator.run(self.operation, self.step).now_or_never().unwrap();
        self.host().into_iter().for_each(|host| world.reread(host));
        result?;
        match (self.operation.kind(), &self.operation.node) {
            (Kind::Drain, Some(node)) => _ = world.cordoned.insert(node.name.clone()),
            (Kind::Uncordon | Kind::DeleteNode, Some(node)) => _ = world.cordoned.remove(&node.name),
            _ => {}
        }
        Ok(())
    }

    async fn change_cluster(&self) -> Result<(), Failure> {
        let has_api = |world: &World| world.has_api_for(self.client.person);
        let mut is_served = false;
        // The API may go away while the request is under way, and then it is sent again.
        while !is_served {
            self.until("the API", has_api).await?;
            let serve = |world: &mut World| {
                is_served = has_api(world);
                if is_served { self.simulate(world) } else { Ok(()) }
            };
            self.change(serve).await?;
        }
        Ok(())
    }

    /// Every change to the world passes here, and is judged.
    async fn change(&self, change: impl FnOnce(&mut World) -> Result<(), Failure>) -> Result<(), Failure> {
        self.ensure_lock().await?;
        let serve = |world: &mut World| {
            if let Some(target) = &self.operation.target {
                if !world.hosts[&target.host].is_reached_by(self.client.person) {
                    return Err(unreachable(&target.host));
                }
                if self.client.lease.lock().unwrap().is_fenced_off(world, &target.host) {
                    return Err(ErrorCode::ScriptFailed.because("the cluster's lock was lost to another run"));
                }
            }
            let before = Before::of(world, self.began);
            let result = change(world);
            self.client.conduct.lock().unwrap().judge(world, &before, self.operation);
            result
        };
        self.client.request(serve).await
    }

    async fn ensure_lock(&self) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            self.client.lease.lock().unwrap().require_no_usurper()?;
            if self.client.lease.lock().unwrap().is_held() {
                return Ok(());
            }
            if began.elapsed() > LOCK_PATIENCE {
                return Err(ErrorCode::LockLost.because("the cluster's lock was lost"));
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn until_ready(&self, host: &HostKey) -> Result<(), Failure> {
        let is_ready = |world: &World| world.hosts[host].is_running() && world.has_api_for(self.client.person);
        self.until("the Node to be Ready", is_ready).await
    }

    async fn until(&self, what: &str, is_met: impl Fn(&World) -> bool) -> Result<(), Failure> {
        let began = Instant::now();
        while !is_met(&self.client.world()) {
            if self.step.interrupt.is_cancelled() {
                return Err(ErrorCode::Interrupted.because(format!("interrupted while waiting for {what}")));
            }
            if began.elapsed() > WAIT_LIMIT {
                return Err(ErrorCode::TimedOut.because(format!("timed out waiting for {what}")));
            }
            sleep(Duration::from_secs(2)).await;
        }
        Ok(())
    }
}
