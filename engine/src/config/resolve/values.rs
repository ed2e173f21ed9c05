//! Single values that several tables take.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use url::Url;

use crate::types::failure::Failure;
use crate::types::names::is_dns_name;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.to_lowercase().parse::<jiff::SignedDuration>().ok();
    let within_limits = duration.filter(|duration| (1..=86_400).contains(&duration.as_secs()));
    within_limits.map(|duration| duration.unsigned_abs()).ok_or("write a time from \"1s\" to \"24h\", such as \"10m\"")
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.to_lowercase();
    (is_dns_name(&name, 63) && !name.contains('.')).then_some(name).ok_or("use at most 63 letters, digits and `-`")
}

pub fn cidr(text: &str) -> Result<IpNet, Failure> {
    let network: IpNet = text.parse().map_err(|_| "write one network, such as \"10.42.0.0/16\"")?;
    match network == network.trunc() {
        true => Ok(network),
        false => Err(format!("the network starts at \"{}\"", network.trunc()).into()),
    }
}

pub fn address_or_network(text: &str) -> Result<IpNet, Failure> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| cidr(text))
}

pub fn web_address(text: &str, schemes: &[&str]) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| schemes.contains(&url.scheme()));
    url.map(|_| text.to_owned()).ok_or("write a URL that starts with https://")
}
