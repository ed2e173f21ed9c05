//! The built binary against lab hosts: real sshd, sudo, systemd, firewalls, etcd and Kubernetes.

mod adoption;
mod backups;
mod bucket;
mod charts;
mod encryption;
mod forecast;
mod hardened;
mod kubeadm;
mod kubeadm_lab;
mod lab;
mod lifecycle;
mod locking;
mod logins;
mod machines;
mod mishaps;
mod parity;
mod partly_broken;
mod proxy;
mod recovery;
mod review;
mod rollouts;
mod split_roles;
mod stacks;
#[path = "../support/mod.rs"]
mod support;
mod systems;
mod talos;
mod talos_lab;
mod talos_vip;
mod tuning;
mod upgrade;
mod upkeep;
mod vip;
mod waits;
mod watchers;
