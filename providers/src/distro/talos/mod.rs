//! The Talos distribution: its settings, and a real cluster that is driven through `talosctl`.

mod access;
mod addresses;
mod bundle;
mod certificates;
mod cluster;
mod config;
mod distribution;
mod documents;
mod driver;
mod etcd;
mod extensions;
mod factory;
mod import;
mod installer;
mod machine_config;
mod manifests;
mod marker;
mod observation;
mod operations;
mod patch;
mod preflight;
mod probe;
mod published;
mod pulls;
mod releases;
mod review;
mod schema;
mod servers;
mod snapshots;
mod state;
mod talosctl;
mod vip;
mod volumes;

pub use self::cluster::TalosDriver;
pub use self::distribution::Talos;
pub use self::import::import;
