//! A node's settings for the kubelet and the other parts of Kubernetes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::reader::Reader;
use crate::config::load::tree::Item;
use crate::config::schema;
use crate::config::tuning::{Component, Content, HostFile, Tuning};
use crate::types::names::{NodeName, Role, is_dns_name};
use crate::types::words;

const MAX_HOST_FILE_BYTES: usize = 256 << 10;

/// Each ties the kubelet to its distribution, its runtime or the API server.
const PROTECTED: &str = "apiVersion kind authentication authorization cgroupDriver cgroupRoot kubeletCgroups systemCgroups port \
    address containerRuntimeEndpoint protectKernelDefaults resolvConf rotateCertificates staticPodPath tlsCertFile \
    tlsPrivateKeyFile registerNode registerWithTaints";

pub fn tuning(item: &Item, spec: schema::Tuning, role: Option<Role>, reader: &mut Reader<'_>) -> Tuning {
    let kubelet = spec.kubelet.unwrap_or_default();
    kubelet.keys().for_each(|field| check_kubelet_field(item.near("kubelet").near(field), field, reader));
    let files = spec
        .files
        .into_iter()
        .flatten()
        .filter_map(|(path, file)| host_file(item.near("files").near(&path), &path, file, reader));
    let files = files.collect();
    let pods = spec.static_pods.into_iter().flatten();
    let pods = pods.filter_map(|(name, pod)| static_pod(item.near("static_pods").near(&name), &name, pod, reader));
    let static_pods = pods.collect();

    let mut args = BTreeMap::new();
    for component in Component::ALL.into_iter().filter(|component| role.is_none_or(|role| component.runs_on(role))) {
        let Some(table) = item.get("args").and_then(|args| args.get(component.key())) else { continue };
        let flags =
            reader.typed::<BTreeMap<String, schema::Scalar>>(table).into_iter().filter_map(|(flag, value)| {
                let name =
                    reader.parse(table.near(&flag), format!("flag for `args.{}`", component.key()), &flag, |flag| {
                        match flag.trim_start_matches('-').to_lowercase() {
                            flag if component.depends_on(&flag) => {
                                Err("remove it: the node relies on the distribution's value")
                            }
                            flag if is_dns_name(&flag, 100) => Ok(flag),
                            _ => Err("write the flag's name alone, and its value after `=`"),
                        }
                    });
                Some((name?, value.into_text()))
            });
        args.insert(component, flags.collect());
    }
    Tuning { kubelet, args, files, static_pods }
}

/// The kubelet ignores a field that it does not know, so a slip would go unnoticed.
fn check_kubelet_field(item: &Item, field: &str, reader: &mut Reader<'_>) {
    let known = || crate::config::kubelet::fields().map(|(field, _)| field).chain(PROTECTED.split_whitespace());
    let plain = field.replace(['-', '_', ' '], "");
    if PROTECTED.split_whitespace().any(|name| name == field) {
        reader.problems.error(
            item.at,
            format!("`kubelet.{field}` would break the node"),
            "remove it: the distribution sets it",
        );
    } else if let Some(meant) = known().find(|name| name.eq_ignore_ascii_case(&plain)) {
        if meant != field {
            reader.problems.error(item.at, format!("the kubelet has no field `{field}`"), format!("write `{meant}`"));
        }
    } else {
        let hint = words::nearest(field, known())
            .map_or("check its spelling".into(), |name| format!("did you mean `{name}`?"));
        reader.problems.warning(
            item.at,
            format!("the kubelet may ignore `{field}`, which clusterplan does not know"),
            hint,
        );
    }
}

fn host_file(item: &Item, path: &str, file: schema::HostFile, reader: &mut Reader<'_>) -> Option<(String, HostFile)> {
    let path = reader.parse(item, "path on a host", path, |path| {
        let is_part = |part: &str| {
            !["", ".", ".."].contains(&part) && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+@".contains(c))
        };
        if path.len() > 200 {
            return Err("keep it to 200 characters");
        }
        let is_plain = path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_part));
        is_plain.then(|| path.to_owned()).ok_or("write an absolute path of letters, digits and `._-+@`, in quotes")
    });
    let mode = reader.optional(item, "mode", file.mode, |text| {
        u32::from_str_radix(text.trim_start_matches("0o"), 8)
            .ok()
            .filter(|mode| *mode <= 0o777)
            .ok_or("write it in octal, such as \"0644\"")
    });
    let (content, default_mode) = match (file.content, file.source, file.secret) {
        (Some(text), None, None) => (Content::Text(text.replace("\r\n", "\n").into()), 0o644),
        (None, source @ Some(_), None) => (Content::Text(reader.file(item, "source", source)?), 0o644),
        (None, None, Some(secret)) => (Content::Secret(reader.secret(item.near("secret"), secret)?), 0o600),
        _ => {
            reader.problems.error(item.at, "a file needs one of `content`, `source` and `secret`", "give exactly one");
            return None;
        }
    };
    if matches!(&content, Content::Text(text) if text.len() > MAX_HOST_FILE_BYTES || text.contains('\0')) {
        reader.problems.error(
            item.at,
            "a file for a host is text, of at most 256 KiB",
            "install it with a package instead",
        );
    }
    Some((path?, HostFile { content, mode: mode.unwrap_or(default_mode), restarts: file.restart }))
}

fn static_pod(item: &Item, name: &str, pod: schema::Document, reader: &mut Reader<'_>) -> Option<(String, Arc<Value>)> {
    let name: NodeName = reader.parse(item, "static pod's name", name, str::parse)?;
    let mut pod = reader.document(item, pod, "Pod")?;
    if !pod["spec"]["containers"].is_array() || !matches!(pod["metadata"], Value::Null | Value::Object(_)) {
        reader.problems.error(item.at, format!("the static pod {name} has no containers"), "give it `spec.containers`");
        return None;
    }
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    for (key, default) in [("name", name.as_str()), ("namespace", "kube-system")] {
        pod["metadata"][key] = pod["metadata"][key].as_str().unwrap_or(default).into();
    }
    Some((name.to_string(), Arc::new(pod)))
}
