//! Ways to reach another machine: SSH, HTTPS through it or beside it, downloads, and S3.

pub mod download;
pub mod s3;
pub mod ssh;
pub mod tunnel;
