//! Describes a running Talos cluster as a cluster file, whose configurations are the ones that its nodes have.

mod discovery;
mod patches;

use std::collections::BTreeSet;

use clusterplan_engine::types::destination::Hostname;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterName, Role};
use clusterplan_engine::types::words;
use serde_json::{Value, json};

use self::discovery::Discovered;
use self::patches::Edit;
use super::machine_config::MachineConfig;
use super::talosctl::Call;
use super::{config, factory, installer, patch, releases, schema};
use crate::live::Import;

const BUNDLE: &str = "secrets/talos.yaml";

pub async fn import(server: &Hostname, talosconfig: &str, name: &ClusterName) -> Result<Import, Failure> {
    let nodes = discovery::discover(server, talosconfig).await?;
    let first = nodes.first().ok_or("the cluster has no Node")?;
    let versions = |node: &Discovered| (node.talos, node.config.kubernetes_version(), node.config.newest_version());
    if let Some(other) = nodes.iter().find(|node| versions(node) != versions(first)) {
        let names = format!("{} and {}", first.name, other.name);
        return Err(format!("{names} run different releases of Talos or Kubernetes; finish that upgrade first").into());
    }
    let version = first.config.kubernetes_version().ok_or("the kubelet's image names no release")?;
    let bundle = Call::new("gen secrets --output-file=-").file("--from-controlplane-config=", &first.config.text);
    let bundle = bundle.run().await?;
    let at = |path| first.config.at(path);
    let endpoint = at("/cluster/controlPlane/endpoint").as_str().ok_or("the cluster has no endpoint")?;
    let address = endpoint.trim_start_matches("https://").trim_end_matches('/');
    // Talos takes no port to mean HTTPS's.
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let address = if has_port { address.to_owned() } else { format!("{address}:443") };

    let mut import = Import::default();
    let cni = (first.config.cni() != "flannel").then_some("none");
    import.tables = json!({
        "cluster": { "distribution": "talos", "version": version, "endpoint": address, "imported": first.config.cluster_id() },
        "talos": { "version": first.talos, "secrets": { "file": BUNDLE } },
        "network": {
            "pod_cidr": at("/cluster/network/podSubnets"), "service_cidr": at("/cluster/network/serviceSubnets"), "cni": cni,
        },
    });
    let mut of_network = json!({});
    for path in ["cluster.network.podSubnets", "cluster.network.serviceSubnets"] {
        patch::set(&mut of_network, path, first.config.at(&format!("/{}", path.replace('.', "/"))).clone());
    }
    patch::set(&mut of_network, "cluster.network.cni.name", json!(cni));

    let mut all = Vec::new();
    for node in &nodes {
        let generation = config::generation(name, &format!("https://{address}"), &bundle, node.config.schema());
        let base = config::generated(generation, node.config.role(), version).await?;
        let (table, edits) = describe(node, &base, &of_network, &mut import.notes).await?;
        let key = node.name.as_str().replace('.', "-");
        import.tables["nodes"][&key] = table;
        all.push((key, node.config.role(), edits));
    }
    write_patches(all, &mut import)?;
    import.secrets.insert(BUNDLE.into(), bundle);
    Ok(import)
}

/// The node's table, and what its patches must do after the file's keys.
async fn describe(
    node: &Discovered,
    base: &MachineConfig,
    of_network: &Value,
    notes: &mut Vec<String>,
) -> Result<(Value, Vec<Edit>), Failure> {
    let (name, installer, disk) = (node.name.as_str(), node.installer(), node.disk());
    let mut table = json!({ "role": node.config.role(), "host": node.address, "talos": { "disk": disk } });
    table["node_name"] = json!(name.contains('.').then_some(name));
    table["talos"]["installer"] = json!(Some(&installer).filter(|name| *name != installer::PLAIN));

    let image = format!("{installer}:{}", node.talos);
    let [of_install, of_keys] =
        [patch::of_installer(&image), patch::of_installer_and_name(&image, name)].map(|mut document| {
            patch::set(&mut document, "machine.install.disk", json!(disk));
            document
        });
    let own = [patch::of_hostname(name, false), of_keys, of_network.clone()];
    let rendered = config::patched(base, config::texts_for(base, own)).await?;

    // No patch may contradict the keys, so these two may have to change.
    let is_named = node.config.hostname().is_some();
    let naming = patch::of_hostname(name, node.config.of_kind("HostnameConfig").next().is_none());
    let corrections = config::texts_for(&node.config, [of_install].into_iter().chain((!is_named).then_some(naming)));
    let target = config::patched(&node.config, corrections).await?;
    let edits = patches::between(&rendered, &target)?;
    let reached = config::patched(&rendered, patches::texts(edits.iter())?.into_iter().flatten().collect()).await?;
    let left = patches::between(&config::normalised(&node.config).await?, &reached)?;
    if !left.is_empty() {
        let places = words::list(left.iter().map(Edit::place).collect::<BTreeSet<_>>(), 5);
        notes.push(format!("The plan after the adoption changes {places} on {name}; read it before you apply it."));
    }
    Ok((table, edits))
}

/// What all nodes of a role share goes into that role's defaults.
fn write_patches(nodes: Vec<(String, Role, Vec<Edit>)>, import: &mut Import) -> Result<(), Failure> {
    for role in [Role::Server, Role::Agent] {
        let peers: Vec<_> = nodes.iter().filter(|(_, own, _)| *own == role).collect();
        let is_shared = |edit: &&Edit| peers.iter().all(|(.., edits)| edits.contains(edit));
        let shared = peers.first().into_iter().flat_map(|(.., edits)| edits).filter(is_shared);
        let paths = write_files(&format!("{role}s"), shared.collect(), import)?;
        import.tables["defaults"][role.to_string()]["talos"]["patches"] = paths;
        for (key, _, edits) in &peers {
            let own = edits.iter().filter(|edit| !is_shared(edit)).collect();
            import.tables["nodes"][key]["talos"]["patches"] = write_files(&format!("node-{key}"), own, import)?;
        }
    }
    Ok(())
}

/// Returns their paths, in the order in which they apply.
fn write_files(stem: &str, edits: Vec<&Edit>, import: &mut Import) -> Result<Value, Failure> {
    let (secret, public): (Vec<_>, Vec<_>) = edits.into_iter().partition(|edit| edit.may_hold_secret());
    let ([deletions, additions], [_, secrets]) = (patches::texts(public)?, patches::texts(secret)?);
    let files = [
        (format!("patches/{stem}.deletions.yaml"), deletions, false),
        (format!("patches/{stem}.yaml"), additions, false),
        (format!("secrets/{stem}.yaml"), secrets, true),
    ];
    let mut paths = Vec::new();
    for (path, text, is_secret) in files {
        let Some(text) = text else { continue };
        if is_secret { &mut import.secrets } else { &mut import.files }.insert(path.clone(), text);
        paths.push(path);
    }
    Ok(paths.into())
}

impl Discovered {
    /// The configuration's own, unless an upgrade by hand has left that behind.
    fn installer(&self) -> String {
        let (named, id) = (self.config.installer().unwrap_or(installer::PLAIN), &self.extensions.schematic);
        match () {
            () if named != installer::PLAIN => self.extensions.corrected(named),
            () if self.extensions.is_empty() && releases::has_installer_outside_factory(self.talos) => named.into(),
            () => format!("{}/{}-installer/{id}", factory::PUBLIC_HOST, self.platform),
        }
    }

    /// Absent if a selector names it.
    fn disk(&self) -> Option<String> {
        let selector = self.config.at("/machine/install/diskSelector");
        let named = self.config.at("/machine/install/disk").as_str().or(self.system_disk.as_deref());
        let is_plain = |disk: &&str| selector.is_null() || selector["match"] == schema::disk_selector(disk);
        named.filter(is_plain).map(str::to_owned)
    }
}
