//! Chooses, of several watchers, the one that acts.

use std::sync::Mutex;
use std::time::Duration;

use clusterplan_providers::kubernetes::election::Candidate;
use clusterplan_providers::lock;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::health::{Health, Leadership, log};
use crate::error::Error;
use crate::project::Project;
use crate::session::{Needs, Session};

const RENEWAL: Duration = Duration::from_secs(3);

pub struct Election {
    candidate: Candidate,
    /// Kept for as long as it leads to the API.
    session: Option<Session>,
}

impl Election {
    pub fn new() -> Self {
        Election { candidate: Candidate::watcher(clusterplan_state::holder("watch")), session: None }
    }

    /// A renewal is not cut short, since it could then reach the API after the resignation.
    pub async fn run(mut self, project: &Project, health: &Mutex<Health>, resign: &CancellationToken) {
        while !resign.is_cancelled() {
            let leadership = self.stand(project).await;
            if lock(health).leadership != leadership {
                log(&leadership.to_string());
                lock(health).leadership = leadership;
            }
            resign.run_until_cancelled(sleep(RENEWAL)).await;
        }
        self.resign().await;
    }

    async fn stand(&mut self, project: &Project) -> Leadership {
        if project.simulate {
            return Leadership::Leads;
        }
        let attempt = async {
            let session = match self.session.take() {
                Some(session) => session,
                None => {
                    let session = Session::open(project, None, Needs::Logins)?;
                    session.live()?.access().await?;
                    session
                }
            };
            let leader = session.live()?.api().campaign(&mut self.candidate, false).await?;
            self.session = Some(session);
            Ok::<_, Error>(leader)
        };
        attempt.await.map_or(Leadership::NoElection, |leader| leader.map_or(Leadership::Leads, Leadership::Follows))
    }

    async fn resign(&mut self) {
        if let Some(cluster) = self.session.as_ref().and_then(|session| session.live().ok()) {
            drop(cluster.api().campaign(&mut self.candidate, true).await);
        }
    }
}
