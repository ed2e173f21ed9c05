//! A Linux host, apart from what runs on it: its identity, marker, packages and firewall.

pub mod facts;
pub mod files;
pub mod firewall;
mod lease;
pub mod marker;
mod report;
mod script;

pub use self::lease::Lease;
pub use self::report::Report;
pub use self::script::Script;

/// Prints what [`Report`] reads about any host.
pub const FACTS: &str = include_str!("scripts/facts.sh");
pub const INSTALL_PACKAGES: &str = include_str!("scripts/install-packages.sh");
pub const NEEDS: &str = include_str!("scripts/needs.sh");
pub const CONFIGURE: &str = include_str!("scripts/configure.sh");
pub const RUN_SCRIPT: &str = include_str!("scripts/run-script.sh");
