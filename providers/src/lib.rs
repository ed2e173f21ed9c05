//! All that touches machines: SSH, hosts, Kubernetes, the distributions, and the simulator that stands in for them.
//!
//! This crate is internal: its interface changes without notice.

pub mod distro;
pub mod kubernetes;
mod linux;
pub mod live;
pub mod local;
pub mod machine;
pub mod programs;
pub mod sim;
mod transport;
mod util;

pub use util::lock;
