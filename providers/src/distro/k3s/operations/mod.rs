//! The operations that differ on K3s.

mod adopt;
mod join;
mod restart;
mod restore;
mod token;
