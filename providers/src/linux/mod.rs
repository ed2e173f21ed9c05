//! A Linux host, apart from what runs on it: its identity, marker, packages, files, firewall and lock.

mod edition;
pub mod facts;
pub mod files;
pub mod firewall;
mod lease;
pub mod marker;
mod report;
mod script;
pub mod vip;

pub use self::edition::Edition;
pub use self::lease::Lease;
pub use self::report::Report;
pub use self::script::Script;

/// Prints what [`Report`] reads about any host.
pub const FACTS: &str = include_str!("scripts/facts.sh");
pub const INSTALL_PACKAGES: &str = include_str!("scripts/install-packages.sh");
pub const NEEDS: &str = include_str!("scripts/needs.sh");
pub const CONFIGURE: &str = include_str!("scripts/configure.sh");
pub const RUN_SCRIPT: &str = include_str!("scripts/run-script.sh");

pub const SERVICE: &str = include_str!("scripts/service.sh");
pub const SNAPSHOTS: &str = include_str!("scripts/snapshots.sh");
pub const STAGE: &str = include_str!("scripts/stage.sh");
pub const ADOPT: &str = include_str!("scripts/adopt.sh");
pub const RESTORE: &str = include_str!("scripts/restore.sh");
pub const REMOVE: &str = include_str!("scripts/remove.sh");
