//! Firewall rules, apart from any one firewall's syntax.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Port {
    Tcp(u16),
    Udp(u16),
    /// It is a protocol of its own, and has no number.
    Vrrp,
}

impl Port {
    pub fn from_parts(number: &str, protocol: &str) -> Option<Self> {
        match protocol {
            "tcp" => number.parse().ok().map(Port::Tcp),
            "udp" => number.parse().ok().map(Port::Udp),
            _ => None,
        }
    }
}

/// Lets `source` reach one port or, without a port, all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    pub port: Option<Port>,
    pub source: IpNet,
}

impl Rule {
    /// Absent if the peer sends no such thing from that address.
    pub fn for_peer(port: Port, address: IpAddr) -> Option<Self> {
        (port != Port::Vrrp || address.is_ipv4()).then(|| Rule { port: Some(port), source: address.into() })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(Port::Tcp(number)) => write!(f, "{number}/tcp from {}", self.source),
            Some(Port::Udp(number)) => write!(f, "{number}/udp from {}", self.source),
            Some(Port::Vrrp) => write!(f, "vrrp from {}", self.source),
            None => write!(f, "all from {}", self.source),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not a firewall rule")]
pub struct InvalidRule;

impl FromStr for Rule {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let (port, source) = text.split_once(" from ").ok_or(InvalidRule)?;
        let port = match port.split_once('/') {
            Some((number, protocol)) => Some(Port::from_parts(number, protocol).ok_or(InvalidRule)?),
            None if port == "all" => None,
            None if port == "vrrp" => Some(Port::Vrrp),
            None => return Err(InvalidRule),
        };
        Ok(Rule { port, source: source.parse().map_err(|_| InvalidRule)? })
    }
}

impl TryFrom<String> for Rule {
    type Error = InvalidRule;

    fn try_from(text: String) -> Result<Self, InvalidRule> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> String {
        rule.to_string()
    }
}

/// What a node needs to let in. Its peers' addresses are known only once they are observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Opening {
    FromServers(Port),
    FromNodes(Port),
    Fixed(Rule),
}
