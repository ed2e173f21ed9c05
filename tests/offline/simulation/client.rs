//! The backend of one apply: the world as one person reaches it, with latency and faults.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use clusterplan_engine::backend::{Backend, Observer, Operator, Step};
use clusterplan_engine::config::{Config, Node};
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{
    ClusterView, Health, Machine, ObjectStates, Progress, Revision, Seen, StatusDetails,
};
use clusterplan_engine::plan::Operation;
use clusterplan_engine::types::connection::{Connection, Credentials};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::machine::{MachineStatus, Site};
use clusterplan_engine::types::names::{HostKey, KubeName};
use clusterplan_engine::types::options::PlanOptions;
use clusterplan_engine::types::stacks::Stacks;
use futures::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::faults::Fault;
use super::invariants::Conduct;
use super::lock::Lease;
use super::operations;
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Person {
    First,
    Rival,
}

pub struct Client<'a> {
    world: &'a Mutex<World>,
    pub person: Person,
    pub interrupt: CancellationToken,
    pub kill: CancellationToken,
    pub lease: Mutex<Lease>,
    pub conduct: Mutex<Conduct>,
    faults: &'a [(usize, Fault)],
    requests: AtomicUsize,
}

pub fn unreachable(host: &HostKey) -> Failure {
    ErrorCode::Unreachable.because(format!("{host} is unreachable"))
}

impl<'a> Client<'a> {
    pub fn new(world: &'a Mutex<World>, person: Person, faults: &'a [(usize, Fault)]) -> Self {
        let applies = &mut world.lock().unwrap().applies;
        *applies += 1;
        Client {
            world,
            person,
            interrupt: CancellationToken::new(),
            kill: CancellationToken::new(),
            lease: Mutex::new(Lease::new(*applies, person)),
            conduct: Mutex::new(Conduct::new(*applies)),
            faults,
            requests: AtomicUsize::new(0),
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock().unwrap();
        world.catch_up();
        world
    }

    pub fn log(&self, line: impl std::fmt::Display) {
        self.world().log(format!("{:?}: {line}", self.person));
    }

    /// Up to a second, and an even number of milliseconds.
    async fn latency(&self) {
        let milliseconds = 2 * self.world().random_up_to(500);
        sleep(Duration::from_millis(milliseconds)).await;
    }

    /// Sends a request, which `serve` answers. The scenario's faults strike here.
    pub async fn request<T>(&self, serve: impl FnOnce(&mut World) -> Result<T, Failure>) -> Result<T, Failure> {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let (mut arrives, mut is_answered) = (true, true);
        for (_, fault) in self.faults.iter().filter(|(due, _)| *due == number) {
            // At an odd millisecond nothing else happens, so what came before the fault and what after is certain.
            sleep(Duration::from_millis(1)).await;
            self.log(format_args!("{fault:?}"));
            match fault {
                Fault::Interrupt => self.interrupt.cancel(),
                Fault::Kill => self.kill.cancel(),
                Fault::LostRequest => arrives = false,
                Fault::LostReply => is_answered = false,
                Fault::Mishap(mishap) => mishap.strike(&mut self.world()),
            }
            sleep(Duration::from_millis(1)).await;
        }
        self.latency().await;
        let answer = arrives.then(|| serve(&mut self.world()));
        self.latency().await;
        answer.filter(|_| is_answered).unwrap_or_else(|| Err(ErrorCode::Unreachable.because("the connection broke")))
    }

    fn require_api(&self, world: &World) -> Result<(), Failure> {
        match world.has_api_for(self.person) {
            true => Ok(()),
            false => Err(ErrorCode::Unreachable.because("no server answers with a quorum")),
        }
    }
}

fn unmodelled<T>() -> Result<T, Failure> {
    Err(ErrorCode::Unsupported.because("no scenario asks for this"))
}

#[async_trait]
impl Observer for Client<'_> {
    async fn instances(&self, _: &Site, _: &Credentials) -> Result<Vec<MachineStatus>, Failure> {
        unmodelled()
    }

    async fn probe(&self, connection: &Connection, _: Option<&Node>) -> Seen<Machine> {
        self.latency().await;
        let (host, mut world) = (connection.place.key(), self.world());
        self.conduct.lock().unwrap().note_observation(&world);
        if !world.hosts[&host].is_reached_by(self.person) {
            return Seen::Unknown { cause: unreachable(&host).cause };
        }
        self.lease.lock().unwrap().note_probe(&mut world, &host);
        Seen::Known(world.machine(&host))
    }

    async fn view(&self, servers: &[HostKey]) -> Seen<ClusterView> {
        self.latency().await;
        let world = self.world();
        self.conduct.lock().unwrap().note_observation(&world);
        let answers =
            |host: &&HostKey| world.hosts[*host].is_running() && world.hosts[*host].is_reached_by(self.person);
        match servers.iter().find(answers) {
            Some(server) => world.simulator.view(std::slice::from_ref(server)).now_or_never().unwrap(),
            None => Seen::Unknown { cause: "no server answers".into() },
        }
    }

    async fn stacks(&self, config: &Config, _: &PlanOptions, _: Option<&ClusterView>) -> (Stacks, Seen<ObjectStates>) {
        (config.stacks.clone(), Seen::Known(ObjectStates::default()))
    }

    async fn status_details(&self, _: &Desired) -> Result<StatusDetails, Failure> {
        unmodelled()
    }
}

#[async_trait]
impl Operator for Client<'_> {
    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        let ask = |world: &mut World| {
            self.require_api(world)?;
            world.simulator.health(subject).now_or_never().unwrap()
        };
        let health = self.request(ask).await?;
        let (world, lease) = (self.world(), self.lease.lock().unwrap());
        lease.require_no_usurper()?;
        Ok(Health { unlocked: lease.unlocked_among(&world, &health.members), ..health })
    }

    /// With the latency of each health check, that is two minutes, as on real hosts.
    async fn wait_for_recovery(&self, waits: u32) -> bool {
        sleep(Duration::from_secs(1)).await;
        waits < 60
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        operations::run(self, operation, step).await
    }
}

#[async_trait]
impl Backend for Client<'_> {
    async fn lock(&self, servers: &[&Node], _: &str) -> Result<(), Failure> {
        for server in servers {
            self.latency().await;
            let mut world = self.world();
            self.lease.lock().unwrap().take(&mut world, &server.host)?;
        }
        Ok(())
    }

    async fn unlock(&self) {
        let mut world = self.world();
        self.lease.lock().unwrap().release(&mut world);
    }

    async fn save_snapshot(&self) -> Result<String, Failure> {
        unmodelled()
    }

    async fn record_revision(&self, _: &Revision) -> Result<(), Failure> {
        unmodelled()
    }

    async fn mark_revision(&self, _: &Revision, _: &Step<'_>) {}

    async fn record_progress(&self, progress: Option<&Progress>) -> Result<(), Failure> {
        let write = |world: &mut World| {
            self.require_api(world)?;
            world.simulator.record_progress(progress).now_or_never().unwrap()
        };
        self.request(write).await
    }
}
