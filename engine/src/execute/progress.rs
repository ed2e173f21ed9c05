//! Notes in the cluster which nodes have had their reboot or new certificates, so that any clone can carry on.

use async_trait::async_trait;
use futures::lock::Mutex;

use crate::backend::{Backend, Operator, Step};
use crate::desired::Desired;
use crate::observed::{Applications, Health, Progress};
use crate::plan::Operation;
use crate::types::failure::Failure;
use crate::types::names::KubeName;
use crate::types::options::PlanOptions;

pub struct ProgressRecorder<'a> {
    operator: &'a dyn Operator,
    backend: &'a dyn Backend,
    /// Held during a write, so that a later one never loses to an earlier one.
    progress: Mutex<Progress>,
}

impl<'a> ProgressRecorder<'a> {
    pub fn new(operator: &'a dyn Operator, backend: &'a dyn Backend, options: &PlanOptions) -> Self {
        let progress = Progress { flags: options.flags(), done: options.served.clone() };
        ProgressRecorder { operator, backend, progress: Mutex::new(progress) }
    }
}

#[async_trait]
impl Operator for ProgressRecorder<'_> {
    async fn health(&self, subject: Option<&KubeName>) -> Result<Health, Failure> {
        self.operator.health(subject).await
    }

    async fn applications(&self, desired: &Desired) -> Result<Applications, Failure> {
        self.operator.applications(desired).await
    }

    async fn wait_for_recovery(&self, waits: u32) -> bool {
        self.operator.wait_for_recovery(waits).await
    }

    async fn run(&self, operation: &Operation, step: &Step<'_>) -> Result<(), Failure> {
        self.operator.run(operation, step).await?;
        let options = &step.desired.options;
        if let Some(node) = operation.serves(options).filter(|_| options.needs_progress_record()) {
            let mut progress = self.progress.lock().await;
            progress.done.insert(node.clone());
            // Without the note, a second run only does this node again.
            drop(self.backend.record_progress(Some(&progress)).await);
        }
        Ok(())
    }
}
