//! Which image a node's system is installed from, and whether a running system came from it.

use clusterplan_engine::config::Node;
use clusterplan_engine::config::talos::{Schematic, Talos};
use clusterplan_engine::types::version::Version;

use super::{factory, releases};

/// The installer without extensions. In a marker it also stands for a system whose origin is not known.
pub const PLAIN: &str = "ghcr.io/siderolabs/installer";

/// The installer's image, without its tag.
pub fn name(talos: &Talos, node: &Node) -> String {
    match (&node.talos.installer, schematic(talos, node)) {
        (Some(named), _) => named.clone(),
        (None, Some(schematic)) => {
            let is_signed = disk_image(node).is_some_and(|url| url.contains("-secureboot"));
            let flavour = if is_signed { "installer-secureboot" } else { "installer" };
            format!("{}/{}-{flavour}/{}", factory::registry(talos), platform(node), factory::id(&schematic))
        }
        (None, None) => PLAIN.into(),
    }
}

pub fn image(talos: &Talos, node: &Node) -> String {
    format!("{}:{}", name(talos, node), talos.version)
}

/// Present if the Image Factory makes the node's installer from the file's keys.
pub fn schematic(talos: &Talos, node: &Node) -> Option<Schematic> {
    let is_from_factory = talos.factory.is_some() || !releases::has_installer_outside_factory(talos.version);
    node.talos.schematic.clone().or(is_from_factory.then(Schematic::default)).filter(|_| node.talos.installer.is_none())
}

/// Whether an earlier clusterplan gave the node [`PLAIN`], which its release of Talos does not have.
pub fn was_plain(talos: &Talos, node: &Node) -> bool {
    !is_chosen(node) && talos.factory.is_none() && !releases::has_installer_outside_factory(talos.version)
}

/// Whether the file says what the node's system is to have, even if that is nothing.
pub fn is_chosen(node: &Node) -> bool {
    node.talos.installer.is_some() || node.talos.schematic.is_some()
}

/// The URL of the disk image that a provider's machine starts from.
pub fn disk_image(node: &Node) -> Option<&str> {
    node.machine_spec.as_ref()?.settings.get("image")?.as_str()
}

/// The release of Talos in the disk image, as far as its URL tells.
pub fn release_of_disk_image(node: &Node) -> Option<Version> {
    let words = disk_image(node)?.rsplit(['/', '-', '_']).filter(|word| word.starts_with('v'));
    words.filter_map(|word| word.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().ok()).next()
}

/// An installer fixes the platform, which is where a machine gets its boot data and its network from.
fn platform(node: &Node) -> &str {
    let file = disk_image(node).and_then(|url| url.rsplit('/').next()).unwrap_or_default();
    let named = ["-amd64", "-arm64"].into_iter().find_map(|architecture| Some(file.split_once(architecture)?.0));
    let is_platform = |name: &&str| !name.starts_with("talos") && name.chars().all(|c| c.is_ascii_lowercase());
    match &node.machine_spec {
        None => "metal",
        Some(spec) if spec.needs_management => "openstack",
        Some(_) => named.filter(is_platform).unwrap_or("nocloud"),
    }
}

/// The id of the schematic that an installer's name or an image's URL holds.
pub fn schematic_in(path: &str) -> Option<&str> {
    path.split('/').find(|part| part.len() == 64 && part.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// What a new machine's system comes from. A disk image stands for the installer only if both name the same schematic.
pub fn first(talos: &Talos, node: &Node) -> String {
    let name = name(talos, node);
    let last = name.rsplit('/').next().unwrap_or_default();
    match disk_image(node) {
        Some(url) if !url.split('/').any(|part| part == last) => PLAIN.into(),
        _ => name,
    }
}

/// Whether two installers with one schematic give the same system, whichever registries they are in.
pub fn is_same_flavour(one: &str, other: &str) -> bool {
    fn flavour(name: &str) -> Option<&str> {
        name.rsplit('/').nth(1).map(|flavour| flavour.trim_start_matches("metal-"))
    }
    flavour(one) == flavour(other)
}
