//! The K3s distribution: its settings and files, and the operations that make a machine a node.

mod arguments;
mod artifacts;
mod bootstrap;
mod charts;
mod config;
mod distribution;
mod driver;
mod files;
mod import;
mod keys;
mod layout;
mod mask;
mod operations;
mod probe;
mod review;
mod settings;
mod snapshots;
mod token;

pub use self::distribution::K3s;
