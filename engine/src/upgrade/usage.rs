//! What only the running cluster can tell of an upgrade. None of it is stored.

use jiff::civil::Date;

use super::tables::Minor;
use crate::observed::Seen;
use crate::types::stacks::ObjectId;

pub struct Usage {
    pub releases: Seen<Vec<HelmRelease>>,
    /// What one API server has been asked for since it started.
    pub requests: Seen<Vec<Request>>,
    /// The engine has no clock of its own.
    pub today: Option<Date>,
}

impl Usage {
    pub fn unknown(cause: &str) -> Self {
        let (releases, requests) = (Seen::Unknown { cause: cause.into() }, Seen::Unknown { cause: cause.into() });
        Usage { releases, requests, today: None }
    }
}

/// The deployed revision of a release, whoever installed it.
pub struct HelmRelease {
    pub namespace: String,
    pub name: String,
    pub chart_version: String,
    pub kube_version: Option<String>,
    /// Each with its API version. Absent if Helm's record cannot be read.
    pub objects: Option<Vec<(String, ObjectId)>>,
}

/// For an API that is deprecated.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub api_version: String,
    pub resource: String,
    /// As the running release expects it.
    pub removal: Option<Minor>,
}
