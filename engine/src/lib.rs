//! Everything that clusterplan decides, with no file, network or terminal I/O.
//!
//! This crate is internal: its interface changes without notice.

pub mod addressing;
pub mod check;
pub mod converged;
pub mod desired;
pub mod document;
pub mod execute;
pub mod firewall;
mod fit;
pub mod names;
pub mod need;
pub mod observe;
pub mod observed;
pub mod operation;
pub mod outline;
pub mod plan;
mod pools;
pub mod problem;
pub mod provision;
pub mod reach;
pub mod renewal;
pub mod report;
pub mod request;
pub mod resolve;
pub mod saved;
pub mod secret;
pub mod spec;
pub mod stacks;
pub mod status;
pub mod talos;
pub mod tuning;
pub mod version;
pub mod words;
pub mod workflow;
pub mod world;
