//! A resolved cluster file, with its machines and its state.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clusterplan_engine::backend::Backend;
use clusterplan_engine::config::Config;
use clusterplan_engine::pipeline::{CheckedPlan, Pipeline};
use clusterplan_providers::live::LiveBackend;
use clusterplan_providers::local;
use clusterplan_providers::sim::Simulator;
use clusterplan_state::{Database, Lock};

use crate::error::Error;

pub struct Session {
    pub config: Arc<Config>,
    pub store: Database,
    pub machines: Machines,
    /// Held for as long as a command that changes the cluster runs.
    pub _lock: Option<Lock>,
}

pub enum Machines {
    Live(LiveBackend),
    /// With the file that keeps its model.
    Simulated(Box<Simulator>, PathBuf),
}

impl Session {
    pub fn pipeline(&self) -> Pipeline<'_> {
        let backend: &dyn Backend = match &self.machines {
            Machines::Live(backend) => backend,
            Machines::Simulated(simulator, _) => simulator.as_ref(),
        };
        Pipeline { config: &self.config, backend, store: &self.store, simulated: self.simulator().is_some() }
    }

    /// Notes how long the plan should take. The simulator's times say nothing, and are in a database of their own.
    pub fn estimate(&self, checked: &mut CheckedPlan<'_>, parallelism: NonZeroUsize) {
        // More plans follow a provisional one, and their time is not known.
        if self.simulator().is_none() && !checked.report.operations.is_empty() && !checked.report.provisional {
            // A journal that cannot be read costs only the estimate.
            let time = self.store.timings().ok().and_then(|past| checked.present().plan.duration(&past, parallelism));
            checked.report.estimated_seconds = time.map(|time| time.as_secs_f64().ceil() as u64);
        }
    }

    pub fn simulator(&self) -> Option<&Simulator> {
        if let Machines::Simulated(simulator, _) = &self.machines { Some(simulator) } else { None }
    }

    pub fn live(&self) -> Result<&LiveBackend, Error> {
        match &self.machines {
            Machines::Live(backend) => Ok(backend),
            Machines::Simulated(..) => {
                Err(Error::invalid("a simulated cluster has no host or API to connect to; leave out --simulate"))
            }
        }
    }

    /// Keeps the simulated machines for the next command. Real ones keep themselves.
    pub fn save_simulator(&self) -> Result<(), Error> {
        let Machines::Simulated(simulator, file) = &self.machines else { return Ok(()) };
        let bytes = serde_json::to_vec(&*simulator.model()).map_err(Error::local)?;
        local::write_private(file, &bytes).map_err(|error| Error::cannot("write", file, error))
    }
}
