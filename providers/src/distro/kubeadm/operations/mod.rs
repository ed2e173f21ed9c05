//! The operations that differ on kubeadm.

mod join;
mod keys;
mod proxy;
mod restart;
mod script;
