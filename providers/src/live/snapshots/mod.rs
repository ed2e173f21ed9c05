//! Opens a snapshot of etcd on this machine.

mod bolt;
mod contents;
mod hash;
mod verification;

pub(crate) use self::contents::Contents;
pub(crate) use self::hash::{append_hash, check_hash};
pub use self::verification::{Check, Subject, Verification};
