//! The parts of `[USER@]HOST[:PORT]`.

use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::names::HostKey;

/// An address, a DNS name or an ssh_config alias. It can never be read as an option or as shell.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Hostname(String);

impl Hostname {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As a URL spells it.
    pub fn bracketed(&self) -> String {
        if self.0.contains(':') { format!("[{}]", self.0) } else { self.0.clone() }
    }
}

impl From<IpAddr> for Hostname {
    fn from(address: IpAddr) -> Self {
        Hostname(address.to_string())
    }
}

impl FromStr for Hostname {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(address.into());
        }
        if text.contains('.') && text.bytes().all(|b| b.is_ascii_digit() || b == b'.') {
            return Err("an IPv4 address is four numbers up to 255, with no leading zeros");
        }
        match is_word(text, "._-") {
            true => Ok(Hostname(text.to_owned())),
            false => Err("write an address, a DNS name or an ssh_config alias"),
        }
    }
}

impl TryFrom<String> for Hostname {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct User(String);

impl User {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for User {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        is_word(text, "._-@").then(|| User(text.to_owned())).ok_or("use letters, digits, `.`, `_`, `-` and `@`")
    }
}

impl TryFrom<String> for User {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    (1..=253).contains(&text.len())
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// The part of reaching a machine that is safe to keep in the cluster's record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    pub host: Hostname,
    pub user: Option<User>,
    pub port: Option<u16>,
}

impl Destination {
    pub fn key(&self) -> HostKey {
        HostKey::new(match self.port {
            None | Some(22) => self.host.as_str().to_lowercase(),
            Some(port) => format!("{}:{port}", self.host.bracketed().to_lowercase()),
        })
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    /// Reads `[USER@]HOST[:PORT]`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (user, rest) = match text.rsplit_once('@') {
            Some((user, rest)) => (Some(user.parse()?), rest),
            None => (None, text),
        };
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or("after the colon comes a port, from 1 to 65535")?))
            }
            _ => (rest, None),
        };
        Ok(Destination { host: host.parse()?, user, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_destinations_as_people_type_them() {
        for (typed, key) in [
            ("ops@Box:2222", "box:2222"),
            ("box:22", "box"),
            ("2001:DB8:0::1", "2001:db8::1"),
            ("[2001:db8::1]", "2001:db8::1"),
            ("ops@[2001:db8::1]:2222", "[2001:db8::1]:2222"),
        ] {
            assert_eq!(typed.parse::<Destination>().unwrap().key().as_str(), key);
        }
    }

    #[test]
    fn refuses_what_ssh_or_a_shell_would_misread() {
        for typed in ["", "-oProxyCommand=x", "a b", "$(x)", "-x@box", "box:0", "192.0.2.011", "192.0.2"] {
            assert!(typed.parse::<Destination>().is_err(), "{typed}");
        }
    }
}
