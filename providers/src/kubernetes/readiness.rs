//! Telling a restarted kubelet's readiness from what the one before it left on the Node.

use std::sync::OnceLock;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
use jiff::Timestamp;

use super::Kubernetes;

/// A Node stays Ready across a restart. The new kubelet renews its Lease and reports independently of
/// each other, and its first report is often NotReady, so one renewal proves nothing.
pub struct KubeletReadiness {
    /// By the node's own clock. Without one, any report counts.
    since: Option<Timestamp>,
    first_renewal: OnceLock<Timestamp>,
}

impl KubeletReadiness {
    pub fn since(since: Option<Timestamp>) -> Self {
        KubeletReadiness { since, first_renewal: OnceLock::new() }
    }

    pub async fn is_complete(&self, kubernetes: &Kubernetes, name: &KubeName) -> Result<bool, Failure> {
        // In this order, so that the report is no older than the renewal.
        let renewed = kubernetes.last_heartbeat(name).await?;
        Ok(self.judge(renewed, kubernetes.reported_ready_at(name).await?))
    }

    fn judge(&self, renewed: Option<Timestamp>, reported_ready: Option<Timestamp>) -> bool {
        // No report may come for minutes: after a reboot it can precede `since`, and early 1.32 kubelets send
        // only changes. By its second renewal, a kubelet has had the time to object.
        let has_lasted =
            renewed.is_some_and(|at| renewed >= self.since && *self.first_renewal.get_or_init(|| at) != at);
        reported_ready.is_some() && (reported_ready >= self.since || has_lasted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first look, of a renewal and a report of Ready each, that ends the wait for a start at second 100.
    fn back_at(looks: &[(Option<i64>, Option<i64>)]) -> Option<usize> {
        let time = |second: Option<i64>| second.map(|second| Timestamp::from_second(second).unwrap());
        let readiness = KubeletReadiness::since(time(Some(100)));
        looks.iter().position(|(renewed, ready)| readiness.judge(time(*renewed), time(*ready)))
    }

    #[test]
    fn a_new_lease_beside_the_former_kubelets_ready_is_not_enough() {
        let stale = [(Some(95), Some(50)), (Some(103), Some(50)), (Some(103), Some(50))];
        let then_unready = [&stale[..], &[(Some(103), None), (Some(113), None)]].concat();
        assert_eq!(back_at(&then_unready), None);
        assert_eq!(back_at(&[&then_unready[..], &[(Some(113), Some(114))]].concat()), Some(5));
    }

    #[test]
    fn a_new_report_needs_no_lease() {
        assert_eq!(back_at(&[(None, None), (None, Some(102))]), Some(1));
    }

    #[test]
    fn a_kubelet_with_nothing_to_report_is_back_at_its_second_renewal() {
        assert_eq!(back_at(&[85, 95, 103, 103, 113].map(|renewed| (Some(renewed), Some(50)))), Some(4));
    }
}
