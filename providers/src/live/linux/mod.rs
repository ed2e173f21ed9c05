//! Drives a distribution that is installed on Linux hosts, over SSH. K3s and kubeadm share all of this.

mod access;
pub mod artifacts;
mod backups;
pub mod control_plane;
mod distribution;
mod driver;
pub mod findings;
pub mod import;
mod inspect;
mod operations;
mod preflight;
mod revision;
mod session;
mod snapshots;
mod tunnel;
mod vip;

pub use self::distribution::*;
