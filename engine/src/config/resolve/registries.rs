//! The table `[registries]`.

use std::collections::BTreeMap;

use url::Url;

use super::reader::Reader;
use crate::config::cluster::Registry;
use crate::config::load::tree::Item;
use crate::config::schema;
use crate::types::destination::Destination;

pub fn registries(all: &Item, reader: &mut Reader<'_>) -> BTreeMap<String, Registry> {
    let mut registries = BTreeMap::new();
    for (name, item) in all.entries() {
        let name = reader.parse(item, "registry", name, |name| match name.parse::<Destination>() {
            Ok(Destination { user: None, .. }) => Ok(name.to_lowercase()),
            _ if name == "*" => Ok(name.to_owned()),
            _ => Err("write HOST or HOST:PORT, or \"*\" for all"),
        });
        let registry = registry(item, reader);
        registries.extend(name.map(|name| (name, registry)));
    }
    registries
}

fn registry(item: &Item, reader: &mut Reader<'_>) -> Registry {
    let spec: schema::Registry = reader.typed(item);
    let mirrors: Vec<String> = reader.each(item, "mirrors", spec.mirrors, mirror);
    let rewrite = spec.rewrite.into_iter().flatten().filter_map(|(pattern, name)| {
        let check =
            |text: &str| regex::Regex::new(text).map(|_| text.to_owned()).map_err(|_| "check its brackets and escapes");
        let pattern = reader.parse(item.near("rewrite").near(&pattern), "regular expression", &pattern, check)?;
        Some((pattern, name.trim().to_owned()))
    });
    let rewrite: BTreeMap<_, _> = rewrite.collect();
    if !rewrite.is_empty() && item.get("mirrors").is_none_or(|mirrors| mirrors.elements().is_empty()) {
        reader.problems.error(
            item.near("rewrite").at,
            "`rewrite` holds only for mirrors",
            "set `mirrors`, or remove it",
        );
    }
    if item.get("ca").is_some() && item.get("ca_file").is_some() {
        let hint = "keep one: `ca` is a local file, and `ca_file` a path on the nodes";
        reader.problems.error(item.near("ca").at, "both `ca` and `ca_file` are set", hint);
    }
    reader.require_both(item, "client_certificate", "client_key");
    let certificate = certificates(item, "client_certificate", spec.client_certificate, reader);
    let key = spec.client_key.and_then(|secret| reader.secret(item.near("client_key"), secret));
    Registry {
        mirrors,
        login: reader.login(item, spec.username, spec.password),
        ca_file: spec.ca_file,
        insecure: spec.insecure == Some(true),
        rewrite,
        authority: certificates(item, "ca", spec.ca, reader),
        client: certificate.zip(key),
    }
}

fn mirror(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |url: &Url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.query().is_none();
    let url = Url::parse(text).ok().filter(is_plain);
    url.map(|_| text.to_owned()).ok_or("write an http or https URL; its login goes under its own [registries.\"HOST\"]")
}

/// Plans show the text, so it may hold no key.
fn certificates(item: &Item, key: &str, path: Option<String>, reader: &mut Reader<'_>) -> Option<String> {
    const MAX_BYTES: usize = 256 << 10;
    let text = reader.file(item, key, path)?;
    let (fault, hint) = match text.contains("-----BEGIN CERTIFICATE-----") {
        _ if text.contains("PRIVATE KEY-----") => ("holds a private key", "move the key to the secret `client_key`"),
        _ if text.len() > MAX_BYTES => {
            ("is larger than 256 KiB", "keep only the certificates that this registry needs")
        }
        true => return Some(format!("{}\n", text.trim())),
        false => ("holds no certificate", "name a file in PEM"),
    };
    reader.problems.error(item.near(key).at, format!("the file of `{key}` {fault}"), hint);
    None
}
