//! Reads a K3s cluster that another tool built.

mod arguments;
mod file;
pub mod found;
