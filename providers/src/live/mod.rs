//! The one backend for real machines. What differs between distributions is behind [`Driver`].

mod access;
pub(crate) mod actions;
mod backend;
mod context;
mod driver;
mod environment;
mod import;
pub(crate) mod linux;
pub mod snapshots;

pub use self::access::Access;
pub use self::backend::LiveBackend;
pub use self::context::Context;
pub use self::driver::{Driver, LOG_LINES, Occasion, Tunnel};
pub use self::environment::LocalEnvironment;
pub use self::import::Import;
