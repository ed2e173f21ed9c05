//! What each minor release of Kubernetes takes away.

use jiff::civil::Date;

use crate::config::tuning::Component;
use crate::types::version::Version;

/// A minor release of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u16);

impl Minor {
    /// From `1.34`.
    pub fn parse(text: &str) -> Option<Self> {
        text.strip_prefix("1.")?.parse().ok().map(Minor)
    }

    pub fn is_reached_by(self, version: Version) -> bool {
        !version.is_before(1, self.0, 0)
    }
}

impl std::fmt::Display for Minor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "v1.{}", self.0)
    }
}

pub struct RemovedApi {
    pub release: Minor,
    pub api_version: &'static str,
    pub kind: &'static str,
    pub resource: &'static str,
    pub successor: Option<&'static str>,
    /// The successor comes only with the release that removes this one.
    pub is_successor_late: bool,
}

pub struct GateChange {
    pub release: Minor,
    /// Absent if the gate is removed.
    pub locked_to: Option<bool>,
}

type Words = std::str::SplitWhitespace<'static>;

fn rows(table: &'static str) -> impl Iterator<Item = (Minor, Words)> {
    table.lines().map(str::split_whitespace).filter_map(|mut words| Some((Minor::parse(words.next()?)?, words)))
}

pub fn removed_apis() -> impl Iterator<Item = RemovedApi> {
    rows(include_str!("apis.txt")).filter_map(|(release, mut words)| {
        let (api_version, kind, resource) = (words.next()?, words.next()?, words.next()?);
        let successor = words.next().filter(|api| *api != "-");
        Some(RemovedApi { release, api_version, kind, resource, successor, is_successor_late: words.next().is_some() })
    })
}

pub fn changes_of_gate(gate: &str) -> impl Iterator<Item = GateChange> {
    rows(include_str!("gates.txt")).filter_map(move |(release, mut words)| {
        let locked_to = words.next()?.parse().ok();
        words.any(|name| name == gate).then_some(GateChange { release, locked_to })
    })
}

pub fn removal_of_flag(component: Component, flag: &str) -> Option<Minor> {
    // The components take `_` for `-`.
    let flag = flag.replace('_', "-");
    rows(include_str!("flags.txt")).find_map(|(release, mut words)| {
        (words.next() == Some(component.key()) && words.any(|name| name == flag)).then_some(release)
    })
}

fn releases() -> impl Iterator<Item = (Minor, Date)> {
    rows(include_str!("releases.txt")).filter_map(|(release, mut words)| Some((release, words.next()?.parse().ok()?)))
}

/// Absent for a release that the tables do not cover.
pub fn end_of_support(version: Version) -> Option<Date> {
    let is_its_own = |release: Minor| release.0 == version.minor() && version.is_before(2, 0, 0);
    releases().find(|(release, _)| is_its_own(*release)).map(|(_, day)| day)
}

/// Whether it is older than all that the tables cover.
pub fn is_ancient(version: Version) -> bool {
    releases().all(|(release, _)| !release.is_reached_by(version))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row that cannot be read would be passed over in silence.
    #[test]
    fn every_row_is_read() {
        let count = |table: &str| table.lines().filter(|line| !line.starts_with('#')).count();
        assert_eq!(removed_apis().count(), count(include_str!("apis.txt")));
        assert_eq!(releases().count(), count(include_str!("releases.txt")));
        let begun_by = |table, known: &[&str]| {
            rows(table).filter(|(_, words)| words.clone().next().is_some_and(|word| known.contains(&word))).count()
        };
        let (gates, flags) = (include_str!("gates.txt"), include_str!("flags.txt"));
        assert_eq!(begun_by(gates, &["removed", "true", "false"]), count(gates));
        assert_eq!(begun_by(flags, &Component::ALL.map(Component::key)), count(flags));
    }
}
