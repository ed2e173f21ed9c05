//! The little that we read from certificates. All of them are in PEM.

use std::net::IpAddr;

use clusterplan_engine::types::names::{ClusterId, KubeName};
use jiff::Timestamp;
use ring::digest;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::{Pem, parse_x509_pem};

fn first(text: &str) -> Option<Pem> {
    Some(parse_x509_pem(text.as_bytes()).ok()?.1)
}

pub fn end_of(text: &str) -> Option<Timestamp> {
    Timestamp::from_second(first(text)?.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}

/// From a kubelet's client certificate.
pub fn node_in(text: &str) -> Option<KubeName> {
    let pem = first(text)?;
    let certificate = pem.parse_x509().ok()?;
    certificate.subject().iter_common_name().next()?.as_str().ok()?.strip_prefix("system:node:")?.parse().ok()
}

/// The DNS names and addresses that a server's certificate holds.
pub fn names_in(text: &str) -> Option<Vec<String>> {
    let pem = first(text)?;
    let certificate = pem.parse_x509().ok()?;
    let name = |name: &GeneralName<'_>| match name {
        GeneralName::DNSName(name) => Some(name.to_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let address =
                <[u8; 4]>::try_from(*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    };
    Some(certificate.subject_alternative_name().ok()??.value.general_names.iter().filter_map(name).collect())
}

/// A cluster that we did not found is known by its authority.
pub fn cluster_of(authority: &str) -> Option<ClusterId> {
    Some(ClusterId::new(hex::encode(&digest::digest(&digest::SHA256, &first(authority)?.contents).as_ref()[..16])))
}
