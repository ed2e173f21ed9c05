//! Ways to reach another machine: SSH, HTTPS through it or beside it, and downloads.

pub mod download;
pub mod ssh;
pub mod tunnel;
