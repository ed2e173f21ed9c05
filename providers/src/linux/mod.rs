//! A Linux host, apart from what runs on it: its identity, marker, packages, files, firewall and lock.

pub mod api_flags;
mod edition;
pub mod facts;
pub mod files;
pub mod firewall;
mod lease;
pub mod marker;
mod obstacles;
pub mod proxy;
pub mod registries;
mod report;
mod script;
pub mod vip;

pub use self::edition::Edition;
pub use self::lease::Lease;
pub use self::obstacles::Demands;
pub use self::report::Report;
pub use self::script::Script;

/// Prints what [`Report`] reads about any host.
pub const FACTS: &str = include_str!("scripts/facts.sh");
pub const INSTALL_PACKAGES: &str =
    concat!(include_str!("scripts/tailscale.sh"), include_str!("scripts/install-packages.sh"));
pub const NEEDS: &str = include_str!("scripts/needs.sh");
pub const CONFIGURE: &str = include_str!("scripts/configure.sh");
pub const RUN_SCRIPT: &str = include_str!("scripts/run-script.sh");

pub const SERVICE: &str = include_str!("scripts/service.sh");
pub const SNAPSHOTS: &str = include_str!("scripts/snapshots.sh");
pub const STAGE: &str = include_str!("scripts/stage.sh");
pub const ADOPT: &str = include_str!("scripts/adopt.sh");
pub const RESTORE: &str = include_str!("scripts/restore.sh");
pub const REMOVE: &str = include_str!("scripts/remove.sh");

#[cfg(test)]
mod tests {
    #[test]
    fn a_derived_system_takes_tailscale_from_the_repository_of_its_base() {
        for (manager, release, folder) in [
            ("apt-get", "ID=debian VERSION_CODENAME=bookworm", "debian/bookworm"),
            ("apt-get", "ID=linuxmint VERSION_CODENAME=wilma UBUNTU_CODENAME=noble", "ubuntu/noble"),
            ("apt-get", "ID=linuxmint VERSION_CODENAME=faye DEBIAN_CODENAME=bookworm", "debian/bookworm"),
            ("apt-get", "ID=kali VERSION_CODENAME=kali-rolling", "debian/bullseye"),
            ("zypper", "ID=sles VERSION_ID=15.6", "opensuse/leap/15.6"),
            ("zypper", "ID=opensuse-microos VERSION_ID=20260101", "opensuse/tumbleweed"),
            ("dnf", "ID=ol VERSION_ID=9.4", "oracle/9"),
            ("dnf", "ID=amzn VERSION_ID=2023", "amazon-linux/2023"),
            ("dnf", "ID=nobara VERSION_ID=42", "fedora"),
        ] {
            let script =
                format!("{}manager={manager} {release}; tailscale_repository", include_str!("scripts/tailscale.sh"));
            let printed = std::process::Command::new("sh").args(["-euc", &script]).output().unwrap().stdout;
            assert_eq!(String::from_utf8(printed).unwrap().trim(), folder, "{release}");
        }
    }
}
