//! The Talos distribution: its settings, and a real cluster that is driven through `talosctl`.

mod access;
mod addresses;
mod bundle;
mod cluster;
mod config;
mod distribution;
mod documents;
mod driver;
mod etcd;
mod marker;
mod operations;
mod patch;
mod preflight;
mod probe;
mod pulls;
mod review;
mod servers;
mod snapshots;
mod state;
mod talosctl;
mod vip;

pub use self::cluster::TalosDriver;
pub use self::distribution::Talos;
