//! What K3s makes of the cluster file.

use std::sync::Arc;

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{
    Channels, Cluster, Cni, Concern, Distribution, Finding, Flag, FormerRendering, Node, RenderedConfig, Setting,
    SettingError, Settings, SupportedKeys, Topic,
};
use clusterplan_engine::types::firewall::{Opening, Port};
use clusterplan_engine::types::names::{Identity, Role};
use clusterplan_engine::types::requirement::HostRequirement;
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::{Chart, Stacks};
use clusterplan_engine::types::version::Version;

use super::mask::Masker;
use super::settings::texts_of;
use super::{arguments, charts, config, files, keys, review, token};
use crate::linux::Edition;
use crate::linux::files::SharedLines;
use crate::local::Secrets;

pub struct K3s {
    secrets: Arc<Secrets>,
    chart_secrets: Arc<Secrets>,
    pub(super) masker: Masker,
    shared_lines: SharedLines,
}

impl K3s {
    pub fn new(secrets: Arc<Secrets>, key: FingerprintKey) -> Self {
        K3s {
            chart_secrets: Arc::clone(&secrets),
            secrets,
            masker: Masker::new(key),
            shared_lines: SharedLines::default(),
        }
    }

    pub fn with_chart_secrets(self, chart_secrets: Arc<Secrets>) -> Self {
        K3s { chart_secrets, ..self }
    }
}

const KEYS: SupportedKeys = SupportedKeys {
    file: &[
        "cluster.endpoint",
        "cluster.api_port",
        "cluster.vip",
        "cluster.vip_id",
        "cluster.tls_sans",
        "cluster.disable",
        "cluster.token",
        "cluster.imported",
        "network.pod_cidr",
        "network.service_cidr",
        "network.cni",
        "network.cilium_version",
        "network.node_cidrs",
        "network.api_sources",
        "api.audit_policy",
        "api.pod_security",
        "api.admission",
        "api.secrets_encryption",
        "snapshots",
        "remediation",
        "artifacts",
        "registries",
        "proxy",
    ],
    node: &[
        "only",
        "name_from",
        "address",
        "interface",
        "bind_address",
        "data_dir",
        "ssh",
        "k3s",
        "packages",
        "longhorn",
        "keep_awake",
        "selinux",
        "kernel_modules",
        "sysctls",
        "runtime",
        "tailscale",
        "kubelet",
        "args",
        "files",
        "static_pods",
    ],
    hint: |key| {
        (key == "api.secrets_key")
            .then_some("remove it; K3s's own procedure is at https://docs.k3s.io/cli/secrets-encrypt")
    },
};

/// If the upgrade puts etcd at risk: the release to pass through, and the warning.
fn etcd_step(from: Version, to: Version) -> Option<(&'static str, &'static str)> {
    const BEFORE_ETCD_3_6: &str = "v1.33.7+k3s3";
    if from < BEFORE_ETCD_3_6.parse().ok()? && !to.is_before(1, 33, 13) {
        Some((
            BEFORE_ETCD_3_6,
            "this release brings etcd 3.6, which can fail on the data of an etcd before 3.5.26; K3s advises passing through v1.33.7+k3s3",
        ))
    } else if from.is_before(1, 36, 2) && !to.is_before(1, 37, 0) {
        Some((
            "v1.36.2+k3s1",
            "v1.37 brings etcd 3.7, which needs 3.6.11 on every server first and takes no `experimental-` flag; pass through v1.36.2+k3s1 or later",
        ))
    } else {
        None
    }
}

impl Distribution for K3s {
    fn supported_keys(&self) -> &'static SupportedKeys {
        &KEYS
    }

    fn way_to_change(&self, setting: &str) -> Option<&'static str> {
        setting.starts_with("secrets-encryption").then_some(
            "`clusterplan release` the cluster, follow https://docs.k3s.io/cli/secrets-encrypt and `import` it again. \
             Download a snapshot first: that procedure has broken clusters",
        )
    }

    fn address_keys(&self) -> &'static str {
        "`k3s.flannel-iface` or `k3s.node-ip`"
    }

    fn upgrade_warning(&self, from: Version, to: Version) -> Option<&'static str> {
        etcd_step(from, to).map(|(_, warning)| warning)
    }

    fn release_on_the_way(&self, from: Version, to: Version) -> Option<Version> {
        etcd_step(from, to)?.0.parse().ok()
    }

    fn upgrade_concerns(&self, cluster: &Cluster, from: Version, to: Version) -> Vec<Concern> {
        let brings_traefik_3 = from.is_before(1, 32, 0) && !to.is_before(1, 32, 0);
        let message = "K3s v1.32 takes Traefik from v2 to v3, which serves no `traefik.containo.us` and reads rules \
                       and the chart's values otherwise; follow Traefik's guide to that migration";
        let concern = Concern::warning(Topic::Distribution, message.into());
        Vec::from_iter((brings_traefik_3 && !cluster.disable.contains("traefik")).then_some(concern))
    }

    fn own_flags(&self, _: &Cluster, node: &Node) -> Vec<Flag> {
        let of_component = |component| {
            let list = arguments::list_of(component);
            texts_of(&node.settings, list).into_iter().map(move |text| {
                let (name, value) = text.split_once('=').unwrap_or((text, "true"));
                // K3s reads a final `+` or `-` as "add to my own value".
                Flag::new(component, &format!("k3s.{list}"), name.trim_matches([' ', '-', '+']), value)
            })
        };
        Component::ALL.into_iter().flat_map(of_component).collect()
    }

    fn channels(&self) -> Channels {
        Channels::Server("https://update.k3s.io/v1-release")
    }

    fn check(&self, role: Option<Role>, version: Option<Version>, settings: &Settings) -> Vec<SettingError> {
        settings.iter().filter_map(|(key, setting)| keys::check(role, version, key, setting).err()).collect()
    }

    fn needs_of_api_server(&self, cluster: &Cluster) -> Vec<HostRequirement> {
        crate::linux::vip::needs(cluster)
    }

    fn chart(&self, cluster: &Cluster, chart: &Chart) -> Result<Vec<serde_json::Value>, SettingError> {
        charts::objects(cluster, chart, &self.chart_secrets)
    }

    fn review(&self, cluster: &Cluster, node: &Node, stacks: &Stacks) -> Vec<Finding> {
        review::findings(cluster, node, stacks)
    }

    fn key(&self) -> &FingerprintKey {
        &self.masker.key
    }

    fn render(&self, cluster: &Cluster, node: &Node, of_server: &Settings) -> Result<RenderedConfig, SettingError> {
        if node.joins_at_boot() {
            let hint = "use another, or set `distribution = \"talos\"` under [cluster]";
            return Err(SettingError::new("provider", "this provider is only for Talos", hint));
        }
        let role = node.identity.role;
        let in_edition = |edition| {
            let config = config::render(cluster, node, &self.secrets, edition)?;
            let files =
                self.shared_lines.mask(&files::render(cluster, node, of_server, &self.secrets, edition)?, self.key());
            Ok::<_, SettingError>((self.masker.desired(role, &config, files.restarting), files.live))
        };
        let (configuration, files) = in_edition(Edition::Present)?;
        let mut faults = files::faults_of_registries(cluster);
        if !config::retention_in_s3(cluster, node).is_empty() {
            faults.push("S3 keeps the scheduled snapshots of all servers under one count");
        }
        let former = (!faults.is_empty()).then(|| in_edition(Edition::First)).transpose()?;
        let token = cluster.token.as_ref().filter(|_| role == Role::Server).map(|secret| {
            let token = self
                .secrets
                .reveal(secret)
                .map_err(|cause| SettingError::lacking_secret("", "`cluster.token`", &cause))?;
            token::objection(&token).map_or(Ok(self.masker.fingerprint(&token)), |what| {
                Err(SettingError::new(
                    "",
                    format!("`cluster.token` {what}"),
                    "choose another, such as from `openssl rand -hex 32`",
                ))
            })
        });
        Ok(RenderedConfig {
            token: token.transpose()?,
            configuration,
            files,
            former: former.map(|(former, files)| FormerRendering { documents: former.documents, files, faults }),
            system: None,
            has_api_proxy: false,
            openings: openings(cluster, &node.identity, of_server),
        })
    }
}

fn openings(cluster: &Cluster, node: &Identity, of_server: &Settings) -> Vec<Opening> {
    let role = node.role;
    let (network, api) = (&cluster.network, Port::Tcp(cluster.api_port()));
    let mut from_nodes = vec![Port::Tcp(10250)];
    match (&network.cni, texts_of(of_server, "flannel-backend").pop().unwrap_or("vxlan")) {
        (Cni::Flannel, "vxlan") => from_nodes.push(Port::Udp(8472)),
        (Cni::Flannel, "wireguard-native") => {
            from_nodes.extend(
                network.pod_cidrs.iter().map(|cidr| Port::Udp(if cidr.addr().is_ipv4() { 51820 } else { 51821 })),
            );
        }
        (Cni::Cilium { .. }, _) => from_nodes.extend([Port::Udp(8472), Port::Tcp(4240)]),
        _ => {}
    }
    let shares_images = of_server.get("embedded-registry") == Some(&Setting::Boolean(true));
    from_nodes.extend(shares_images.then_some(Port::Tcp(5001)));
    from_nodes.extend((shares_images || role == Role::Server).then_some(api));

    let mut openings = crate::linux::firewall::openings(cluster, role, from_nodes, api);
    openings.retain(|opening| match opening {
        Opening::FromServers(Port::Vrrp) => node.serves_api(),
        Opening::FromServers(_) => node.runs_etcd(),
        Opening::FromNodes(_) | Opening::Fixed(_) => true,
    });
    openings
}
