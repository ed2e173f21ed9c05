//! The Image Factory: a schematic's id, which needs no network, and having the factory learn it.

use std::time::Duration;

use clusterplan_engine::config::talos::{Schematic, Talos};
use clusterplan_engine::types::failure::Failure;
use ring::digest::{SHA256, digest};
use serde_json::Value;

use crate::transport::download::{self, Payload};

pub const PUBLIC_HOST: &str = "factory.talos.dev";
const TIME_LIMIT: Duration = Duration::from_secs(60);

fn url(talos: &Talos) -> String {
    talos.factory.clone().unwrap_or_else(|| format!("https://{PUBLIC_HOST}"))
}

pub fn registry(talos: &Talos) -> &str {
    talos.factory.as_deref().map_or(PUBLIC_HOST, |url| url.split_once("://").map_or("", |(_, host)| host))
}

/// Byte for byte as the factory writes it, since the id is its digest. No entry needs quotes.
fn text(Schematic { extensions, kernel_args }: &Schematic) -> String {
    let list = |heading: &str, margin: &str, entries: &[String]| match entries {
        [] => String::new(),
        _ => format!("{heading}\n{margin}- {}\n", entries.join(&format!("\n{margin}- "))),
    };
    let content = list("    extraKernelArgs:", "        ", kernel_args)
        + &list("    systemExtensions:\n        officialExtensions:", "            ", extensions);
    if content.is_empty() { "customization: {}\n".into() } else { format!("customization:\n{content}") }
}

pub fn id(schematic: &Schematic) -> String {
    hex::encode(digest(&SHA256, text(schematic).as_bytes()))
}

/// Until then no node can pull its installer. It is safe to repeat.
pub async fn register(talos: &Talos, schematic: &Schematic) -> Result<(), Failure> {
    if talos.factory.is_none() && *schematic == Schematic::default() {
        return Ok(());
    }
    let factory = url(talos);
    let target = format!("{factory}/schematics").parse().map_err(Failure::new)?;
    let answer = download::send(http::Method::POST, target, Payload::text(text(schematic)), TIME_LIMIT).await;
    let cure = "set `talos.factory`, or name a ready image in `talos.installer`";
    let answer = answer
        .map_err(|failure| failure.context(format!("cannot register the schematic with {factory}")).advise(cure))?;
    match serde_json::from_str::<Value>(&answer).is_ok_and(|answer| answer["id"] == id(schematic)) {
        true => Ok(()),
        false => Err(format!("{factory} does not give the schematic the id {}; {cure}", id(schematic)).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the factory's own tests, and from installers in public use.
    #[test]
    fn gives_the_ids_that_the_factory_does() {
        for (extensions, kernel_args, start) in [
            ("", "", "376567988ad370138ad8b269"),
            ("", "noapic nolapic", "9cba8e32753f91a16c1837ab"),
            ("siderolabs/iscsi-tools siderolabs/util-linux-tools", "", "613e1592b2da41ae5e265e87"),
            ("siderolabs/qemu-guest-agent", "net.ifnames=0", "f683308f6e49ec36d715bd41"),
        ] {
            let [extensions, kernel_args] =
                [extensions, kernel_args].map(|list| list.split_whitespace().map(str::to_owned).collect());
            assert_eq!(&id(&Schematic { extensions, kernel_args })[..24], start);
        }
    }
}
