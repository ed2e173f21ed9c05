//! One change of version.

use std::fmt;

use super::tables::{self, Minor};
use crate::types::version::Version;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub from: Version,
    pub to: Version,
    /// False if only its minor version is known. `to` then stands for the last patch release of that.
    pub is_exact: bool,
    /// The path has it only for etcd's sake.
    pub prepares_etcd: bool,
}

impl Step {
    pub fn exact(from: Version, to: Version) -> Self {
        Step { from, to, is_exact: true, prepares_etcd: false }
    }

    pub fn crosses(self, release: Minor) -> bool {
        !release.is_reached_by(self.from) && release.is_reached_by(self.to)
    }

    pub fn changes_minor(self) -> bool {
        self.to.minors_after(self.from) > 0
    }

    /// Whether the tables know all that it takes away. A patch release takes nothing.
    pub fn is_known(self) -> bool {
        !self.changes_minor() || tables::end_of_support(self.to).is_some()
    }

    /// Present if the tables do not know what the step takes away.
    pub fn unknown_removals_warning(self) -> Option<String> {
        let cure = if tables::is_ancient(self.to) { "" } else { ", or use a later clusterplan" };
        (!self.is_known()).then(|| {
            format!("the APIs, flags and feature gates that {self} removes are unknown; read its release notes{cure}")
        })
    }
}

/// Where it leads.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_exact { self.to.fmt(f) } else { Minor(self.to.minor()).fmt(f) }
    }
}
