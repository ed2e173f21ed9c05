//! Small values that hold no decision.

pub mod addressing;
pub mod connection;
pub mod cron;
pub mod destination;
pub mod document;
pub mod failure;
pub mod firewall;
pub mod interned;
pub mod keyring;
pub mod machine;
pub mod masking;
pub mod names;
pub mod options;
pub mod outline;
pub mod parallel;
pub mod problem;
pub mod requirement;
pub mod secret;
pub mod selector;
pub mod sops;
pub mod stacks;
pub mod taint;
pub mod version;
pub mod words;
pub mod workload;
