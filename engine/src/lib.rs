//! Everything that clusterplan decides, with no file, network or terminal I/O.
//!
//! This crate is internal: its interface changes without notice.

pub mod backend;
pub mod check;
pub mod config;
pub mod desired;
pub mod execute;
pub mod forecast;
pub mod observe;
pub mod observed;
pub mod offline;
pub mod pipeline;
pub mod plan;
pub mod planner;
pub mod report;
pub mod saved;
pub mod types;
pub mod upgrade;
