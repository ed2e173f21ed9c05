//! The web proxy through which the nodes reach registries and repositories.

use std::net::IpAddr;

use serde::Serialize;
use url::{Url, form_urlencoded};

use crate::types::secret::SecretRef;

#[derive(Clone, Debug, Serialize)]
pub struct Proxy {
    /// URLs without a login.
    pub http: Option<String>,
    pub https: String,
    pub login: Option<(String, SecretRef)>,
    /// The file's entries, and the cluster's own networks and names. It names no node, so that adding one restarts no other.
    pub no_proxy: Vec<String>,
}

impl Proxy {
    /// The variables that programs read, in both letter cases. `password` is that of `login`, and `domain` the cluster's.
    pub fn environment(&self, password: &str, domain: &str) -> Vec<(String, String)> {
        let with_login = |url: &String| match (&self.login, Url::parse(url)) {
            (Some((user, _)), Ok(url)) => {
                let (user, password) = (percent_encoded(user), percent_encoded(password));
                format!("{}://{user}:{password}@{}", url.scheme(), url.authority())
            }
            _ => url.clone(),
        };
        let variables = [
            self.http.as_ref().map(|url| ("http_proxy", with_login(url))),
            Some(("https_proxy", with_login(&self.https))),
            Some(("no_proxy", format!("{},.{domain}", self.no_proxy.join(",")))),
        ];
        let in_both_cases =
            |(name, value): (&str, String)| [(name.to_uppercase(), value.clone()), (name.into(), value)];
        variables.into_iter().flatten().flat_map(in_both_cases).collect()
    }

    /// Whether a request to this address goes past the proxy.
    pub fn is_bypassed_for(&self, address: IpAddr) -> bool {
        self.no_proxy.iter().any(|entry| {
            entry.parse() == Ok(address)
                || entry.parse::<ipnet::IpNet>().is_ok_and(|network| network.contains(&address))
        })
    }
}

/// As a URL's login has it.
pub fn percent_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}
