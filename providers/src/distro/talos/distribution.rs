//! What Talos makes of the cluster file.

use std::sync::Arc;

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{
    Cluster, Concern, Distribution, Finding, Flag, FormerRendering, Node, RenderedConfig, SettingError, Settings,
    SupportedKeys, System, Topic,
};
use clusterplan_engine::types::document::Configuration;
use clusterplan_engine::types::machine::MachineSpec;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::options::{Goal, PlanOptions};
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::{Chart, Stacks, overlay};
use clusterplan_engine::types::version::Version;
use serde_json::{Value, json};

use super::releases::kubernetes_minors;
use super::{documents, installer, patch, pulls, review, schema};
use crate::kubernetes::charts;
use crate::local::Secrets;

pub struct Talos {
    pub secrets: Arc<Secrets>,
    pub key: FingerprintKey,
}

const KEYS: SupportedKeys = SupportedKeys {
    file: &[
        "cluster.endpoint",
        "cluster.api_port",
        "cluster.imported",
        "cluster.vip",
        "cluster.tls_sans",
        "talos",
        "management",
        "remediation",
        "network.pod_cidr",
        "network.service_cidr",
        "network.cni",
        "network.cilium_version",
        "api.audit_policy",
        "api.pod_security",
        "api.admission",
        "proxy",
        "registries",
        "snapshots.s3",
    ],
    node: &["address", "name_from", "talos", "kubelet", "args", "static_pods"],
    hint: |key| {
        Some(match key {
            "cluster.token" => "remove it; to bring your own secrets, set `secrets` under [talos]",
            "kubeadm" => "remove it",
            "api.secrets_encryption" => "remove it: Talos always encrypts Secrets",
            "api.secrets_key" => "remove it: Talos's key is in its secrets bundle, and is not rotated",
            "cluster.vip_id" => "remove it: Talos elects the holder of `vip` in etcd, and uses no VRRP",
            "bind_address" => {
                "remove it: Talos itself reaches the API on loopback; a NetworkRuleConfig in `talos.patches` limits who else may"
            }
            "data_dir" => {
                "remove it: Talos keeps all data in /var; a VolumeConfig for EPHEMERAL in `talos.patches` puts that on another disk"
            }
            "snapshots.schedule" => "remove it, and run `clusterplan snapshot save` on a schedule",
            "snapshots.retention" => "remove it, and give the bucket a rule that expires old objects",
            "artifacts" => "remove it; `talos.installer` and the provider's `image` say where Talos comes from",
            _ => "remove it; what Talos offers in its place goes in `talos.patches`",
        })
    },
};

impl Distribution for Talos {
    fn supported_keys(&self) -> &'static SupportedKeys {
        &KEYS
    }

    fn key(&self) -> &FingerprintKey {
        &self.key
    }

    fn boots_from_data(&self) -> bool {
        true
    }

    fn render(&self, cluster: &Cluster, node: &Node, _: &Settings) -> Result<RenderedConfig, SettingError> {
        let Some(talos) = &cluster.talos else { return Ok(RenderedConfig::default()) };
        check_machine(cluster, node)?;
        check_settings(node, talos.version)?;
        check_vip(cluster, node)?;
        let pulls = pulls::patches(cluster, node, &self.secrets)?;
        let documents = documents::of_inputs(cluster, node, pulls, talos, &self.key);
        let wipes = patch::install_target(node);
        let disk_conflict = patch::disk_conflict(node, patch::of_user(node));
        Ok(RenderedConfig {
            former: installer::was_plain(talos, node).then(|| {
                let mut documents = documents.clone();
                documents.extend(documents::system(installer::PLAIN, talos.version, None));
                FormerRendering { documents, files: Default::default(), faults: Vec::new() }
            }),
            configuration: Configuration { documents, bound: documents::bound(cluster, node) },
            system: Some(System { version: talos.version, reboots_for: &documents::REBOOTING, wipes, disk_conflict }),
            ..RenderedConfig::default()
        })
    }

    fn chart(&self, _: &Cluster, chart: &Chart) -> Result<Vec<Value>, SettingError> {
        charts::record(chart, &self.secrets)
    }

    /// Talos mounts the cgroups itself, and lets no pod load kernel modules.
    fn network_chart(&self, cluster: &Cluster) -> Option<Chart> {
        let agent = "CHOWN KILL NET_ADMIN NET_RAW IPC_LOCK SYS_ADMIN SYS_RESOURCE DAC_OVERRIDE FOWNER SETGID SETUID";
        let capabilities = json!({ "ciliumAgent": Vec::from_iter(agent.split(' ')), "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"] });
        let cgroup = json!({ "autoMount": { "enabled": false }, "hostRoot": "/sys/fs/cgroup" });
        let mut chart = charts::cilium_chart(cluster)?;
        overlay(&mut chart.values, json!({ "securityContext": { "capabilities": capabilities }, "cgroup": cgroup }));
        Some(chart)
    }

    fn review(&self, cluster: &Cluster, node: &Node, stacks: &Stacks) -> Vec<Finding> {
        review::findings(cluster, node, stacks)
    }

    fn upgrade_concerns(&self, cluster: &Cluster, _: Version, to: Version) -> Vec<Concern> {
        let too_old = cluster.talos.iter().filter(|talos| to.minor() > *kubernetes_minors(talos.version).end());
        let concerns = too_old.map(|talos| {
            let cure = "first raise `talos.version`, in an apply of its own";
            let message = format!("Talos {} does not run Kubernetes v1.{}; {cure}", talos.version, to.minor());
            Concern::obstacle(Topic::Distribution, message)
        });
        concerns.collect()
    }

    fn own_flags(&self, _: &Cluster, node: &Node) -> Vec<Flag> {
        const KEY: &str = "talos.patches";
        let tables = [
            (Component::Apiserver, "/cluster/apiServer/extraArgs"),
            (Component::ControllerManager, "/cluster/controllerManager/extraArgs"),
            (Component::Scheduler, "/cluster/scheduler/extraArgs"),
            (Component::KubeProxy, "/cluster/proxy/extraArgs"),
            (Component::Kubelet, "/machine/kubelet/extraArgs"),
        ];
        let mut flags = Vec::new();
        for document in patch::of_user(node) {
            for (component, pointer) in tables {
                let entries = schema::field(document, pointer).and_then(Value::as_object).into_iter().flatten();
                flags
                    .extend(entries.map(|(name, value)| Flag::new(component, KEY, name, value.as_str().unwrap_or(""))));
            }
            let gates = schema::field(document, "/machine/kubelet/extraConfig/featureGates");
            flags.extend(gates.map(|gates| Flag::gates(Component::Kubelet, KEY, gates)));
        }
        flags
    }

    fn may_change(&self, setting: &str) -> bool {
        setting == documents::KUBE_PROXY_SETTING
    }

    /// KubePrism spreads each kubelet's requests over all servers.
    fn upgrades_control_planes_first(&self) -> bool {
        true
    }

    fn restore_warning(&self) -> Option<&'static str> {
        Some(
            "every node reboots without a drain, and each server's EPHEMERAL partition is wiped, with its images, logs, \
             pods' data in /var, and any user volume of the type `directory`; those with a partition or disk of their own stay",
        )
    }

    fn objection(&self, _: Goal, options: &PlanOptions) -> Option<&'static str> {
        match () {
            () if options.script.is_some() => Some("Talos has no shell, so --run cannot work"),
            () if options.rotate_certs => Some("Talos renews its certificates by itself; leave out --rotate-certs"),
            () => None,
        }
    }
}

fn check_machine(cluster: &Cluster, node: &Node) -> Result<(), SettingError> {
    let (native, instance) = (node.connection.place.native(), node.connection.place.instance());
    match &node.machine_spec {
        None if native.is_some_and(|destination| destination.user.is_some() || destination.port.is_some()) => {
            Err(SettingError::new(
                "host",
                "Talos has no login, and its API is at port 50000",
                "write only an address or a name",
            ))
        }
        None if patch::install_target(node).is_none() => Err(SettingError::new(
            "host",
            "a host in maintenance mode needs `talos.disk`",
            "name the disk to wipe and install on; `talosctl get disks --insecure` lists them",
        )),
        None => Ok(()),
        // Its own mistakes have been reported.
        Some(machine_spec) if *machine_spec == MachineSpec::default() => Ok(()),
        Some(machine_spec) if !machine_spec.takes_boot_data => Err(SettingError::new(
            "provider",
            "this provider cannot boot Talos",
            "use \"libvirt\", \"proxmox\" or \"metal3\", a plugin, or a host in maintenance mode",
        )),
        Some(machine_spec) if !machine_spec.needs_management => Ok(()),
        Some(_) if cluster.management.is_none() => {
            Err(SettingError::new("provider", "this provider needs a management cluster", "add a [management] table"))
        }
        Some(_) if instance.is_some_and(|instance| instance.site.host.is_some()) => Err(SettingError::new(
            "host",
            "`host` has no effect with this provider",
            "name the BareMetalHost in `metal3.host`, or its address in `address`",
        )),
        Some(_) => Ok(()),
    }
}

fn check_vip(cluster: &Cluster, node: &Node) -> Result<(), SettingError> {
    let mut documents = patch::of_user(node);
    match cluster.vip.filter(|vip| documents.any(|document| patch::shares(document, vip.address))) {
        Some(vip) => Err(SettingError::new(
            "talos",
            format!("both `vip` and a patch make {} a virtual address", vip.address),
            "take it out of the patch; the address stays with the servers",
        )),
        None => Ok(()),
    }
}

fn check_settings(node: &Node, talos: Version) -> Result<(), SettingError> {
    let (oldest, newest) = kubernetes_minors(talos).into_inner();
    let tunes_proxy = node.tuning.args.get(&Component::KubeProxy).is_some_and(|args| !args.is_empty());
    if !(oldest..=newest).contains(&node.version.minor()) {
        let message = format!("Talos {talos} does not run Kubernetes {}", node.version);
        Err(SettingError::new("version", message, format!("choose a release from v1.{oldest} to v1.{newest}")))
    } else if tunes_proxy && node.identity.role == Role::Agent {
        Err(SettingError::new(
            "args",
            "on Talos all nodes share one kube-proxy",
            "set `args.kube_proxy` under [defaults.server]",
        ))
    } else {
        Ok(())
    }
}
