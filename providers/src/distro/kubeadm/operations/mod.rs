//! The operations that differ on kubeadm.

mod join;
mod restart;
mod script;
