//! The lock that lets one run at a time change a cluster whose hosts cannot hold one: a Lease.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::words::printable;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::election::Candidate;
use super::management::Management;
use crate::util::ClusterLock;
use crate::util::wait::API_PATIENCE;

const RENEWAL: Duration = Duration::from_secs(2);
/// Others take a Lease after 15 s of silence. We stop relying on it well before.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Lock {
    held: OnceLock<(Arc<Hold>, AbortOnDropHandle<()>)>,
    is_given_up: AtomicBool,
}

struct Hold {
    client: kube::Client,
    /// Taken out once the lock is released.
    candidate: tokio::sync::Mutex<Option<Candidate>>,
    /// When the last renewal that succeeded was sent, or who has the lock instead.
    /// The wall clock, unlike any other, counts a laptop's sleep.
    state: Mutex<Result<SystemTime, Failure>>,
}

impl Lock {
    pub async fn take(&self, client: kube::Client, namespace: &str, name: &str, holder: &str) -> Result<(), Failure> {
        self.win(client, Candidate::for_lease(namespace, name, holder.to_owned())).await
    }

    pub async fn take_in(&self, management: &Management, name: &str, holder: &str) -> Result<(), Failure> {
        let mut candidate = Candidate::for_lease(&management.namespace, name, holder.to_owned());
        candidate.labels = management.metadata(name, None).labels.unwrap_or_default();
        self.win(management.client.clone(), candidate).await
    }

    async fn win(&self, client: kube::Client, mut candidate: Candidate) -> Result<(), Failure> {
        // A holder that has died is known by its silence.
        let sent = loop {
            let sent = SystemTime::now();
            match candidate.campaign(&client, false).await? {
                None => break sent,
                Some(other) if candidate.has_seen_renewal() => {
                    return Err(ErrorCode::Locked
                        .because(format!("the cluster is locked by {}; wait for it to end", printable(&other))));
                }
                Some(_) => sleep(RENEWAL / 4).await,
            }
        };
        let hold = Arc::new(Hold { client, candidate: Some(candidate).into(), state: Mutex::new(Ok(sent)) });
        let task = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&hold).renew()));
        self.held.set((hold, task)).map_err(|_| Failure::new("the lock was taken twice"))
    }

    /// Fails if another run has the lock. False if that cannot be ruled out.
    pub fn is_fresh(&self) -> Result<bool, Failure> {
        let held = self.held.get().filter(|_| !self.is_given_up.load(Ordering::Relaxed));
        match held.map(|(hold, _)| crate::util::lock(&hold.state).clone()) {
            None => Ok(true),
            Some(Ok(sent)) => Ok(sent.elapsed().is_ok_and(|age| age < TRUSTED_FOR)),
            Some(Err(other)) => Err(ErrorCode::LockLost.because(format!("the cluster's lock was lost to {other}"))),
        }
    }

    /// Goes on without the lock, for a run that is about to wipe the cluster that holds it.
    pub async fn give_up(&self) {
        self.is_given_up.store(true, Ordering::Relaxed);
        self.release().await;
    }

    pub async fn release(&self) {
        let Some((hold, _)) = self.held.get() else { return };
        let resign = async {
            let mut candidate = hold.candidate.lock().await.take()?;
            candidate.campaign(&hold.client, true).await.ok()
        };
        drop(timeout(RENEWAL * 2, resign).await);
    }
}

impl Hold {
    async fn renew(self: Arc<Self>) {
        loop {
            sleep(RENEWAL).await;
            let (mut candidate, sent) = (self.candidate.lock().await, SystemTime::now());
            let Some(candidate) = candidate.as_mut() else { return };
            match timeout(TRUSTED_FOR, candidate.renew(&self.client)).await {
                Ok(Ok(None)) => *crate::util::lock(&self.state) = Ok(sent),
                Ok(Ok(Some(other))) => {
                    *crate::util::lock(&self.state) = Err(printable(&other).into());
                    return;
                }
                _ => {}
            }
        }
    }
}

#[async_trait]
impl ClusterLock for Lock {
    async fn ensure(&self) -> Result<(), Failure> {
        let deadline = Instant::now() + API_PATIENCE;
        while !self.is_fresh()? {
            if Instant::now() > deadline {
                return Err(ErrorCode::LockLost.because("the cluster's lock was lost: its Lease cannot be renewed"));
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
