//! The names of workloads, and patterns for them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// What owns a set of pods: a Deployment rather than its ReplicaSets, and a pod itself if nothing does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadId {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// `NAMESPACE/NAME`, where `*` stands for any characters of either.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorkloadPattern {
    namespace: String,
    name: String,
}

impl FromStr for WorkloadPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_part =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.*".contains(c));
        let parts = text.split_once('/').map(|(namespace, name)| (namespace.trim(), name.trim()));
        let (namespace, name) = parts
            .filter(|(namespace, name)| is_part(namespace) && is_part(name))
            .ok_or("write NAMESPACE/NAME, such as \"shop/web\" or \"shop/*\"")?;
        Ok(WorkloadPattern { namespace: namespace.to_lowercase(), name: name.to_lowercase() })
    }
}

impl fmt::Display for WorkloadPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl WorkloadPattern {
    pub fn matches(&self, id: &WorkloadId) -> bool {
        WildMatch::new(&self.namespace).matches(&id.namespace) && WildMatch::new(&self.name).matches(&id.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_characters_of_its_own_part() {
        let id = WorkloadId { namespace: "shop".into(), kind: "Deployment".into(), name: "web-api".into() };
        let matches = |text: &str| text.parse::<WorkloadPattern>().unwrap().matches(&id);
        assert!(["shop/*", "*/*", " Shop / Web-API ", "s*p/*b*p*", "*/web-api*"].into_iter().all(matches));
        assert!(!["shop/web", "sho/*", "*/web-api*i", "shop*web/*", "*/*api*web*"].into_iter().any(matches));
    }
}
