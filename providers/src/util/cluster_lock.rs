//! What a write asks of the cluster's lock, whether hosts or a Lease hold that.

use async_trait::async_trait;
use clusterplan_engine::types::failure::Failure;

#[async_trait]
pub trait ClusterLock: Send + Sync {
    /// Returns once it is certain that no other run can hold the lock, or at once in a run that took none.
    async fn ensure(&self) -> Result<(), Failure>;
}
