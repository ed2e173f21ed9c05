//! All that needs no host: the cluster file, the simulator, reviews, and the planner's properties.

mod against;
mod broken_plans;
mod checkouts;
mod cluster_file;
mod delivery;
mod docs;
mod formats;
mod fuzzing;
mod gate;
mod harness;
mod interrupts;
mod kubeadm;
mod limits;
mod machines;
mod markdown;
mod merging;
mod mishaps;
mod outputs;
mod plugins;
mod properties;
mod remedies;
mod restores;
mod saved_plans;
mod simulation;
mod simulator;
mod stacks;
#[path = "../support/mod.rs"]
mod support;
mod talos;
mod tuning;
mod upkeep;
