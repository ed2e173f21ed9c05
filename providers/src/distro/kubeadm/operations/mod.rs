//! The operations that differ on kubeadm.

mod join;
mod keys;
mod restart;
mod script;
