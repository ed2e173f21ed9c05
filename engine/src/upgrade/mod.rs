//! What stands in the way of another release of Kubernetes. The planner and `clusterplan upgrade` both ask here.

mod apis;
mod charts;
mod checks;
mod constraint;
pub mod edit;
mod flags;
pub mod path;
pub mod planned;
mod step;
mod tables;
mod usage;

pub use self::step::Step;
pub use self::tables::{Minor, end_of_support};
pub use self::usage::{HelmRelease, Request, Usage};
