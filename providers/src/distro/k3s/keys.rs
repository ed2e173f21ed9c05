//! The settings that K3s has, and those among them that the cluster file may not pass through.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{Setting, SettingError};
use clusterplan_engine::types::document::Binding;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words;

use super::settings::entries_of;
use super::{arguments, layout};

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Text,
    List,
    Boolean,
    Integer,
}

#[derive(Clone, Copy)]
pub struct Key {
    only_for: Option<Role>,
    pub kind: Type,
}

/// The release that `keys.txt` is complete for.
pub const NEWEST_KNOWN: &str = "v1.37.1+k3s1";

/// From K3s's `pkg/cli/cmds` and its command reference. Each line is `KEY SCOPE TYPE`.
static KEYS: LazyLock<BTreeMap<&str, Key>> = LazyLock::new(|| {
    let parse = |line: &'static str| {
        let [name, scope, kind] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let kind = match kind {
            "list" => Type::List,
            "bool" => Type::Boolean,
            "integer" => Type::Integer,
            _ => Type::Text,
        };
        Some((name, Key { only_for: scope.parse().ok(), kind }))
    };
    include_str!("keys.txt").lines().filter_map(parse).collect()
});

pub fn known(name: &str) -> Option<Key> {
    KEYS.get(name).copied()
}

/// If clusterplan sets this key itself, or relies on its default: what to do instead.
fn owned(name: &str) -> Option<&'static str> {
    Some(match name {
        "server" | "cluster-init" => "remove it: clusterplan founds the cluster, and picks the server to join through",
        "token" | "token-file" | "agent-token" | "agent-token-file" => {
            "remove it: clusterplan keeps the tokens on the hosts; to choose the servers', set `token` under [cluster]"
        }
        "node-name" | "with-node-id" => "set the node's `node_name`",
        "docker" => "set the node's `runtime`",
        "node-label" => "set the node's `labels`",
        "node-taint" => "set the node's `taints`",
        "tls-san" => "set `tls_sans` under [cluster]",
        "disable" => "set `disable` under [cluster]",
        "cluster-cidr" => "set `pod_cidr` under [network]",
        "service-cidr" => "set `service_cidr` under [network]",
        "cluster-reset" | "cluster-reset-restore-path" => "remove it: it would reset the cluster at every start",
        "data-dir" => "set the node's `data_dir`",
        "https-listen-port" => "set `api_port` under [cluster]",
        "bind-address" => "set a server's `bind_address`",
        "supervisor-port" | "apiserver-port" | "write-kubeconfig" | "write-kubeconfig-name" | "rootless" => {
            "remove it: clusterplan relies on its default"
        }
        "disable-agent" => "remove it: every server is a node too; use `taints` to keep pods off it",
        "disable-apiserver" | "disable-scheduler" | "disable-controller-manager" => {
            "set the server's `only = \"etcd\"`"
        }
        "disable-etcd" => "set the server's `only = \"control-plane\"`",
        _ => return None,
    })
}

/// How a setting is tied down, and the value that is the same as leaving it out.
pub fn binding(role: Role, name: &str) -> Option<(Binding, &'static str)> {
    Some(match name {
        // The other runtime's containers would go on running.
        "docker" => (Binding::FixedForNode, "false"),
        "data-dir" => (Binding::FixedForNode, layout::DEFAULT_DATA),
        _ if role == Role::Agent => return None,
        "https-listen-port" => (Binding::FixedForCluster, "6443"),
        "bind-address" => (Binding::FixedForNode, ""),
        "cluster-cidr" | "service-cidr" | "cluster-dns" => (Binding::FixedForCluster, ""),
        "cluster-domain" => (Binding::FixedForCluster, "cluster.local"),
        "flannel-backend" => (Binding::FixedForCluster, "vxlan"),
        "secrets-encryption" => (Binding::FixedForCluster, "false"),
        "secrets-encryption-provider" => (Binding::FixedForCluster, "aescbc"),
        "disable" => (Binding::Shared, ""),
        "egress-selector-mode" => (Binding::Shared, "agent"),
        "disable-cloud-controller"
        | "disable-helm-controller"
        | "disable-kube-proxy"
        | "disable-network-policy"
        | "embedded-registry"
        | "flannel-external-ip"
        | "flannel-ipv6-masq"
        | "supervisor-metrics" => (Binding::Shared, "false"),
        // Either decides the address by which etcd knows the member.
        "node-ip" | "flannel-iface" => (Binding::FixedForNode, ""),
        _ => return None,
    })
}

/// Whether the key may be one that K3s has gained since `keys.txt` was written.
pub fn may_be_new(name: &str, version: Version) -> bool {
    let is_flag = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.len() < 48
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_flag
        && NEWEST_KNOWN.parse().is_ok_and(|newest: Version| version > newest)
        && !KEYS.keys().any(|known| words::is_near_miss(name, known))
}

pub fn check(role: Option<Role>, version: Option<Version>, name: &str, setting: &Setting) -> Result<(), SettingError> {
    let refuse = |message: &str, hint: &str| {
        Err(SettingError { key: name.into(), message: format!("`k3s.{name}` {message}"), hint: hint.into() })
    };
    if name.starts_with("datastore-") {
        return refuse("is for an external datastore, which is not supported", "remove it: the servers run etcd");
    }
    if let Some(hint) = owned(name) {
        return refuse("is owned by clusterplan", hint);
    }
    let Some(key) = known(name) else {
        if version.is_some_and(|version| may_be_new(name, version)) {
            return Ok(());
        }
        let nearest = words::nearest(&name.trim_start_matches('-').replace('_', "-"), KEYS.keys().copied());
        let hint = nearest
            .map_or("`k3s server --help` lists its settings".into(), |nearest| format!("did you mean `{nearest}`?"));
        return refuse("is an unknown key to K3s", &hint);
    };
    if let Some(only) = key.only_for.filter(|only| role.is_some_and(|role| role != *only)) {
        return refuse(
            &format!("is for {only}s only, and reaches a node that is not one"),
            &format!("move it to [defaults.{only}]"),
        );
    }
    let component = Component::ALL.into_iter().find(|component| arguments::list_of(*component) == name);
    let mut flags = entries_of(setting).iter().filter_map(arguments::flag_in);
    if let Some(flag) = component.and_then(|component| flags.find(|flag| component.depends_on(flag))) {
        return refuse(&format!("sets `{flag}`, which would break the node"), "remove that flag: K3s sets it");
    }
    match (key.kind, setting) {
        (Type::Text, Setting::Text(value)) => match (name, value.as_str()) {
            ("flannel-backend", "vxlan" | "host-gw" | "wireguard-native") => Ok(()),
            ("flannel-backend", "none") => refuse("cannot be \"none\"", "set `cni = \"none\"` under [network]"),
            ("flannel-backend", _) => {
                refuse("is no backend of K3s's", "write \"vxlan\", \"host-gw\" or \"wireguard-native\"")
            }
            ("write-kubeconfig-mode", mode) if !u32::from_str_radix(mode, 8).is_ok_and(|mode| mode <= 0o777) => {
                refuse("is no file mode", "write it in octal, such as \"0640\"")
            }
            _ => Ok(()),
        },
        (Type::Text | Type::List, Setting::Secret(_))
        | (Type::List, Setting::Text(_) | Setting::List(_))
        | (Type::Boolean, Setting::Boolean(_))
        | (Type::Integer, Setting::Integer(_)) => Ok(()),
        (Type::Text, _) if name.ends_with("-mode") => {
            refuse("has the wrong type", "write a string in quotes, such as \"0640\"")
        }
        (Type::Text, _) => refuse("has the wrong type", "write a string in quotes"),
        (Type::List, _) => refuse("has the wrong type", "write a list of strings"),
        (Type::Boolean, _) => refuse("has the wrong type", "write true or false, without quotes"),
        (Type::Integer, _) => refuse("has the wrong type", "write a whole number, without quotes"),
    }
}
