//! The lock that lets one run at a time change a cluster. It lives on the servers, each of which holds
//! it for as long as it keeps hearing from us.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::HostKey;
use clusterplan_engine::types::words::printable;
use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::script::Script;
use crate::local::random;
use crate::transport::ssh::{Link, Stream};
use crate::util::{ClusterLock, lock};

const HEARTBEAT: Duration = Duration::from_secs(3);
/// A server lets go after 25 s of silence. We stop relying on it well before.
const TRUSTED_FOR: Duration = Duration::from_secs(15);
/// How long work waits for the lock to be had again, such as after a lone server's reboot.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Lease {
    /// Unset in a run that changes nothing.
    claim: OnceLock<Claim>,
    keepers: Mutex<HashMap<HostKey, Keeper>>,
    /// The hosts that have been told who holds the lock.
    fenced: Mutex<HashSet<HostKey>>,
    /// Set if there are servers and none could be locked. Without it, no keeper means no cluster yet.
    is_lacking: AtomicBool,
}

#[derive(Clone)]
struct Claim {
    token: String,
    holder: String,
    /// Who took the lock while we were away.
    usurper: Arc<OnceLock<String>>,
}

struct Keeper {
    link: Arc<Link>,
    confirmed: Arc<Mutex<Hold>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    /// When the last heartbeat that the server answered was sent. The wall clock, unlike any other, counts a laptop's sleep.
    Since(SystemTime),
    Lapsed,
    /// Another run has this server.
    Contested,
}

impl Hold {
    fn is_fresh(&self) -> bool {
        matches!(self, Hold::Since(time) if time.elapsed().is_ok_and(|age| age < TRUSTED_FOR))
    }
}

enum Answer {
    Granted(Box<BufReader<Stream>>, SystemTime),
    Held(String),
    /// Another run has had the lock since we did.
    Usurped(String),
}

impl Lease {
    /// `servers` come in the same order for everyone, so that of two runs one gets them all.
    pub async fn take(&self, servers: Vec<(HostKey, Arc<Link>)>, holder: &str) -> Result<(), Failure> {
        let token = random(16)?;
        let claim = self.claim.get_or_init(|| Claim { token, holder: holder.to_owned(), usurper: Arc::default() });
        let are_open = join_all(servers.iter().map(|(_, link)| link.is_open())).await;
        let has_servers = !servers.is_empty();
        for ((host, link), _) in servers.into_iter().zip(are_open).filter(|(_, is_open)| *is_open) {
            match claim.ask(&link, false).await {
                Some(Answer::Held(holder) | Answer::Usurped(holder)) => {
                    lock(&self.keepers).clear();
                    return Err(ErrorCode::Locked.because(format!(
                        "the cluster is locked by {holder}; wait for it to end. If it has died, the lock is free within 30 s"
                    )));
                }
                Some(granted) => self.keep(host, link, Some(granted)),
                // The observation will say what is wrong with it.
                None => {}
            }
        }
        self.is_lacking.store(has_servers && lock(&self.keepers).is_empty(), Ordering::Relaxed);
        Ok(())
    }

    /// Holds the lock on a server that has appeared, or moved, since it was taken.
    pub fn extend(&self, host: &HostKey, link: &Arc<Link>) {
        if lock(&self.keepers).get(host).is_none_or(|keeper| !Arc::ptr_eq(&keeper.link, link)) {
            self.keep(host.clone(), Arc::clone(link), None);
        }
    }

    pub fn forget(&self, host: &HostKey) {
        lock(&self.keepers).remove(host);
    }

    fn keep(&self, host: HostKey, link: Arc<Link>, granted: Option<Answer>) {
        let Some(claim) = self.claim.get() else { return };
        let confirmed = Arc::new(Mutex::new(if let Some(Answer::Granted(_, at)) = granted {
            Hold::Since(at)
        } else {
            Hold::Lapsed
        }));
        let task = tokio::spawn(claim.clone().hold(Arc::clone(&link), granted, Arc::clone(&confirmed)));
        lock(&self.keepers).insert(host, Keeper { link, confirmed, _task: AbortOnDropHandle::new(task) });
    }

    /// What scripts show to prove that they are the holder's. Empty without a lock.
    pub fn token(&self) -> &str {
        self.claim.get().map_or("", |claim| &claim.token)
    }

    /// Whether this host has yet to shut out former holders, and to wait for their commands.
    pub fn needs_fencing(&self, host: &HostKey) -> bool {
        self.claim.get().is_some() && !lock(&self.fenced).contains(host) && self.is_held()
    }

    pub fn mark_fenced(&self, host: &HostKey) {
        lock(&self.fenced).insert(host.clone());
    }

    pub fn is_held_on(&self, host: &HostKey) -> bool {
        lock(&self.keepers).get(host).is_some_and(|keeper| lock(&keeper.confirmed).is_fresh())
    }

    fn is_held(&self) -> bool {
        let holds: Vec<Hold> = lock(&self.keepers).values().map(|keeper| *lock(&keeper.confirmed)).collect();
        (holds.is_empty() && !self.is_lacking.load(Ordering::Relaxed))
            || (holds.iter().any(Hold::is_fresh) && !holds.contains(&Hold::Contested))
    }

    /// Returns once some server holds the lock for us, and none that we reach holds it for another run.
    pub async fn ensure(&self) -> Result<(), Failure> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.require_no_usurper()?;
            if self.is_held() {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(ErrorCode::LockLost
                    .because("the cluster's lock was lost: no server answers, or another run has one"));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Fails if another run has had the lock since we took it.
    pub fn require_no_usurper(&self) -> Result<(), Failure> {
        match self.claim.get().and_then(|claim| claim.usurper.get()) {
            Some(usurper) => Err(ErrorCode::LockLost.because(format!("the cluster's lock was lost to {usurper}"))),
            None => Ok(()),
        }
    }
}

impl Claim {
    /// No answer if the server is out of reach.
    async fn ask(&self, link: &Link, again: bool) -> Option<Answer> {
        let script = Script::new(Duration::ZERO)
            .set("lease", &self.token)
            .set("holder", &self.holder)
            .set("again", again.to_string())
            .then(include_str!("scripts/lease.sh"));
        let asked = SystemTime::now();
        let mut stream = BufReader::new(link.stream_as_root(&script.text()).await.ok()?);
        let line = read_line(&mut stream).await?;
        match line.trim_end().split_once(':')? {
            ("granted", _) => Some(Answer::Granted(Box::new(stream), asked)),
            ("usurped", holder) => Some(Answer::Usurped(printable(holder))),
            (_, holder) => Some(Answer::Held(printable(holder))),
        }
    }

    async fn hold(self, link: Arc<Link>, mut answer: Option<Answer>, confirmed: Arc<Mutex<Hold>>) {
        loop {
            match answer {
                Some(Answer::Usurped(usurper)) => return drop(self.usurper.set(usurper)),
                Some(Answer::Granted(mut stream, mut sent)) => {
                    loop {
                        *lock(&confirmed) = Hold::Since(sent);
                        // The server says nothing unasked, so this ends early only if it is gone.
                        let is_gone = timeout(HEARTBEAT, stream.fill_buf()).await.is_ok();
                        sent = SystemTime::now();
                        if is_gone
                            || stream.write_all(b"beat\n").await.is_err()
                            || read_line(&mut stream).await.is_none()
                        {
                            break;
                        }
                    }
                    *lock(&confirmed) = Hold::Lapsed;
                }
                Some(Answer::Held(holder)) if holder != self.holder => *lock(&confirmed) = Hold::Contested,
                Some(Answer::Held(_)) | None => *lock(&confirmed) = Hold::Lapsed,
            }
            sleep(Duration::from_millis(500)).await;
            answer = self.ask(&link, true).await;
        }
    }
}

async fn read_line(stream: &mut BufReader<Stream>) -> Option<String> {
    let mut line = String::new();
    let mut bounded = tokio::io::AsyncReadExt::take(stream, 1000);
    timeout(TRUSTED_FOR, bounded.read_line(&mut line)).await.ok()?.ok().filter(|length| *length > 0)?;
    Some(line)
}

#[async_trait::async_trait]
impl ClusterLock for Lease {
    async fn ensure(&self) -> Result<(), Failure> {
        Lease::ensure(self).await
    }
}
