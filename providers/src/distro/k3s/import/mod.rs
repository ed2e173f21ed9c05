//! Reads a K3s cluster that another tool built.

mod arguments;
pub mod file;
pub mod found;
