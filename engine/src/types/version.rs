//! Release versions, ordered as K3s orders them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `vX.Y.Z[-rcN][+k3sN]`. Semantic versioning would ignore the last part, or sort it as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    major: u16,
    minor: u16,
    patch: u16,
    stage: Stage,
    revision: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stage {
    Candidate(u16),
    Release,
}

impl Version {
    /// How many minor releases lie between `older` and this; negative if `older` is newer.
    pub fn minors_after(self, older: Version) -> i64 {
        let index = |version: Version| (i64::from(version.major) << 16) + i64::from(version.minor);
        index(self) - index(older)
    }

    /// The release that a program's `version` prints, without its build's suffix.
    pub fn first_in(printed: &str) -> Option<Self> {
        printed.split_whitespace().find_map(|word| word.split(['-', '+']).next()?.parse().ok())
    }

    pub fn is_of_k3s(self) -> bool {
        self.revision.is_some()
    }

    pub fn minor(self) -> u16 {
        self.minor
    }

    pub fn is_before(self, major: u16, minor: u16, patch: u16) -> bool {
        (self.major, self.minor, self.patch) < (major, minor, patch)
    }

    /// The minor release after this one, as in `v1.35`.
    pub fn next_minor(self) -> String {
        format!("v{}.{}", self.major, u32::from(self.minor) + 1)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("name one exact release, such as \"v1.34.3+k3s1\"")]
pub struct InexactVersion;

impl FromStr for Version {
    type Err = InexactVersion;

    fn from_str(text: &str) -> Result<Self, InexactVersion> {
        let number = |digits: &str| match digits.bytes().all(|b| b.is_ascii_digit()) {
            true => digits.parse::<u16>().map_err(|_| InexactVersion),
            false => Err(InexactVersion),
        };
        let text = text.trim().to_lowercase();
        let text = text.strip_prefix('v').unwrap_or(&text);
        let (release, revision) =
            text.split_once("+k3s").map_or((text, None), |(release, revision)| (release, Some(revision)));
        let (release, stage) = match release.split_once("-rc") {
            Some((release, candidate)) => (release, Stage::Candidate(number(candidate)?)),
            None => (release, Stage::Release),
        };
        let [major, minor, patch] = release.split('.').collect::<Vec<_>>()[..] else {
            return Err(InexactVersion);
        };
        Ok(Version {
            major: number(major)?,
            minor: number(minor)?,
            patch: number(patch)?,
            stage,
            revision: revision.map(number).transpose()?,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.major, self.minor, self.patch)?;
        if let Stage::Candidate(candidate) = self.stage {
            write!(f, "-rc{candidate}")?;
        }
        self.revision.map_or(Ok(()), |revision| write!(f, "+k3s{revision}"))
    }
}

impl TryFrom<String> for Version {
    type Error = InexactVersion;

    fn try_from(text: String) -> Result<Self, InexactVersion> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> String {
        version.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_candidates_first_and_revisions_by_number() {
        let ascending = ["v1.9.9+k3s1", "v1.34.3-rc2+k3s1", "v1.34.3+k3s2", "v1.34.3+k3s10"];
        let versions: Vec<Version> = ascending.iter().map(|text| text.parse().unwrap()).collect();
        assert!(versions.is_sorted_by(|a, b| a < b));
        assert_eq!(versions.iter().map(Version::to_string).collect::<Vec<_>>(), ascending);
    }

    #[test]
    fn refuses_what_names_no_single_release() {
        for text in ["", "stable", "v1.34", "v1.34.+3+k3s1", "v1.34.3+k3s", "v1.99999.0+k3s1"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
