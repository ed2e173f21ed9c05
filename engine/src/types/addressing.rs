//! A host's addresses, and the rules that say at which of them other nodes reach it.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Addressing {
    pub interface: Option<String>,
    /// Empty admits all. Otherwise the last that holds an address decides.
    pub filters: Vec<Filter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Filter {
    pub network: IpNet,
    pub excludes: bool,
}

/// One of a host's addresses.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub interface: String,
    pub address: IpNet,
    /// The kernel calls it secondary, temporary or deprecated.
    pub is_transient: bool,
}

/// One address of each of the pod network's families.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub addresses: Vec<IpAddr>,
    pub interface: Option<String>,
}

impl Filter {
    pub(crate) fn sole_address(&self) -> Option<IpAddr> {
        (!self.excludes && self.network.prefix_len() == self.network.max_prefix_len()).then(|| self.network.addr())
    }
}

impl Addressing {
    /// As far as the file alone tells.
    pub fn explicit(&self) -> Option<Attachment> {
        let addresses: Vec<IpAddr> = self.filters.iter().map(Filter::sole_address).collect::<Option<_>>()?;
        (!addresses.is_empty()).then(|| Attachment { addresses, interface: self.interface.clone() })
    }
}
