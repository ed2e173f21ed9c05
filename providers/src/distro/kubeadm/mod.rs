//! The kubeadm distribution: plain Kubernetes on containerd, with stacked etcd.

mod artifacts;
mod configuration;
mod distribution;
mod driver;
mod encryption;
mod files;
mod flannel;
mod import;
mod layout;
mod operations;
mod preflight;
mod probe;
mod proxy;
mod registries;
mod schedule;
mod snapshots;

pub use self::distribution::Kubeadm;
