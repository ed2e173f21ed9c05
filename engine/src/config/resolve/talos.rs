//! The tables of a Talos cluster.

use super::reader::Reader;
use crate::config::load::tree::Item;
use crate::config::schema::{self, Document};
use crate::config::talos::{ApiAccess, Management, Patch, Schema, Schematic, Talos, TalosNode};
use crate::types::destination::Destination;
use crate::types::sops::is_encrypted;
use crate::types::stacks::manifest;
use crate::types::version::Version;

pub fn talos(root: &Item, reader: &mut Reader<'_>) -> Option<Talos> {
    let item = root.table_at("talos");
    let spec: schema::Talos = reader.typed(&item);
    reader.require(&item, "[talos]", "version", "v1.12.6");
    if root.near("cluster").get("vip").is_none() {
        reader.require(root.near("cluster"), "a Talos cluster without `vip`", "endpoint", "k8s.example.com");
    }
    if item.get("secrets").is_none() && root.get("management").is_none() {
        let hint = "set `secrets` under [talos] to the output of `talosctl gen secrets`, or add a [management] cluster";
        reader.problems.error(item.at, "the secrets bundle has nowhere to live", hint);
    }
    let secrets = spec.secrets.and_then(|secret| reader.secret(item.near("secrets"), secret));
    let timeout = reader.optional(&item, "timeout", spec.timeout, super::duration);
    let factory = reader.optional(&item, "factory", spec.factory, factory);
    let api_access = spec.api_access.map(|access| api_access(item.near("api_access"), access, reader));
    let schema = reader.optional(&item, "schema", spec.schema, |text| match text.trim_start_matches(['v', 'V']) {
        "1.12" | "1.13" => Ok(Schema::V1_12),
        "1.14" => Ok(Schema::V1_14),
        _ => Err("write \"v1.12\" or \"v1.14\""),
    });
    let version = reader.optional(&item, "version", spec.version, |text| {
        let version =
            text.parse::<Version>().ok().filter(|version| !version.is_of_k3s() && !version.is_before(1, 12, 0));
        version.ok_or("name one exact release from v1.12.0 on, such as \"v1.12.6\"")
    })?;
    if schema > Some(Schema::newest_for(version)) {
        let message = format!("Talos {version} does not read the schema of v1.14");
        reader.problems.error(item.near("schema").at, message, "upgrade Talos first, in an apply of its own");
    }
    let timeout = timeout.unwrap_or(std::time::Duration::from_secs(1800));
    Some(Talos { version, secrets, timeout, schema, factory, api_access })
}

fn factory(text: &str) -> Result<String, &'static str> {
    let text = text.trim_end_matches('/').to_lowercase();
    let (scheme, host) = text.split_once("://").unwrap_or(("https", &text));
    let is_host = host.parse::<Destination>().is_ok_and(|destination| destination.user.is_none());
    (is_host && matches!(scheme, "http" | "https"))
        .then(|| format!("{scheme}://{host}"))
        .ok_or("write a URL with no path and no login, such as \"https://factory.example.com\"")
}

fn api_access(item: &Item, spec: schema::TalosApiAccess, reader: &mut Reader<'_>) -> ApiAccess {
    const ROLES: &str =
        "os:reader os:operator os:admin os:etcd:backup os:impersonator os:image:verifier os:meta:writer";
    if [&spec.roles, &spec.namespaces].iter().any(|list| list.as_ref().is_none_or(Vec::is_empty)) {
        let hint = "write `api_access = { roles = [\"os:reader\"], namespaces = [\"kube-system\"] }`";
        reader.problems.error(item.at, "`api_access` needs both `roles` and `namespaces`", hint);
    }
    ApiAccess {
        roles: reader.each(item, "roles", spec.roles, |text| {
            let role = ROLES.split(' ').find(|role| role.eq_ignore_ascii_case(text));
            role.map(str::to_owned).ok_or(format!("write one of {}", ROLES.replace(' ', ", ")))
        }),
        namespaces: reader.each(item, "namespaces", spec.namespaces, super::values::namespace),
    }
}

fn extension(text: &str) -> Result<String, &'static str> {
    let text = text.to_lowercase();
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let (owner, name) = text.split_once('/').unwrap_or(("siderolabs", &text));
    (is_name(owner) && is_name(name))
        .then(|| format!("{owner}/{name}"))
        .ok_or("name one with no registry and no version, such as \"siderolabs/iscsi-tools\"")
}

/// The schematic's id is a digest of its YAML, and factories differ in how they quote. So only what needs no quotes passes.
fn kernel_arg(text: &str) -> Result<String, &'static str> {
    const NO_STRINGS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.strip_prefix('-').unwrap_or(text).starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_graphic())
        && !text.ends_with(':')
        && !NO_STRINGS.contains(&text.to_lowercase().as_str());
    is_plain.then(|| text.to_owned()).ok_or("write one argument with no space, such as \"console=ttyS0,115200\"")
}

pub fn management(root: &Item, reader: &mut Reader<'_>) -> Option<Management> {
    let item = root.get("management")?;
    let spec: schema::Management = reader.typed(item);
    reader.require(item, "[management]", "kubeconfig", "~/.kube/management");
    reader.require(item, "[management]", "namespace", "metal3");
    let namespace = reader.optional(item, "namespace", spec.namespace, super::values::namespace);
    let kubeconfig = reader.path(item, "kubeconfig", spec.kubeconfig)?;
    Some(Management {
        kubeconfig,
        context: spec.context.map(|context| context.trim().to_owned()),
        namespace: namespace?,
        keep_credentials: spec.keep_credentials.unwrap_or_default(),
    })
}

pub fn node(node: &Item, spec: Option<schema::TalosNode>, reader: &mut Reader<'_>) -> TalosNode {
    let (item, spec) = (node.near("talos"), spec.unwrap_or_default());
    let written = item.near("patches").elements().iter().zip(spec.patches.into_iter().flatten());
    let has_schematic = spec.extensions.is_some() || spec.kernel_args.is_some();
    if has_schematic && spec.installer.is_some() {
        let hint = "remove one: an installer has its extensions and kernel arguments built in";
        reader.problems.error(
            item.near("installer").at,
            "`installer` is set beside `extensions` or `kernel_args`",
            hint,
        );
    }
    TalosNode {
        schematic: has_schematic.then(|| Schematic {
            extensions: reader.each(item, "extensions", spec.extensions, extension),
            kernel_args: reader.each(item, "kernel_args", spec.kernel_args, kernel_arg),
        }),
        patches: written.filter_map(|(item, written)| patch(item, written, reader)).collect(),
        config: spec.config.and_then(|secret| reader.secret(item.near("config"), secret)),
        disk: reader.optional(item, "disk", spec.disk, |text| {
            text.starts_with("/dev/").then(|| text.to_owned()).ok_or("name a device, such as \"/dev/nvme0n1\"")
        }),
        installer: reader.optional(item, "installer", spec.installer, |text| {
            let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
            let lacks_tag = text.rsplit_once('/').is_some_and(|(_, name)| !name.is_empty() && !name.contains(':'));
            (is_plain && lacks_tag).then(|| text.to_owned()).ok_or("name an image without its tag, which is `version`")
        }),
    }
}

fn patch(item: &Item, written: Document, reader: &mut Reader<'_>) -> Option<Patch> {
    let text = match written {
        Document::File(path) => reader.file(item, "", Some(path))?,
        Document::Table(table) => serde_json::Value::from(table).to_string().into(),
    };
    let documents = manifest::documents(&text).and_then(|all| match all.iter().all(|document| document.is_object()) {
        true => Ok(all),
        false => Err("it is not a map; Talos 1.12 takes no JSON patches".into()),
    });
    let hint = "write a strategic merge patch, as `talosctl machineconfig patch` takes it";
    let documents =
        documents.map_err(|cause| reader.problems.error(item.at, format!("this is no patch: {cause}"), hint));
    let documents = documents.ok().filter(|all| !all.is_empty())?;
    review_leftovers(item, &documents, reader);
    Some(Patch { text, documents })
}

/// talhelper decrypts and expands a patch before Talos sees it.
fn review_leftovers(item: &Item, documents: &[serde_json::Value], reader: &mut Reader<'_>) {
    let content = serde_json::json!(documents).to_string();
    if documents.iter().any(is_encrypted) {
        reader.problems.error(item.at, "this patch is encrypted with SOPS", "decrypt it into a file that git ignores");
    } else if content.contains("\"$$patch\":") {
        reader.problems.error(item.at, "this patch has `$$patch`", "write `$patch`");
    } else if content.contains("${") || content.contains("{{ .") {
        let message = "this patch has `${…}` or `{{ .…}}`, which reaches the node as it is";
        reader.problems.warning(item.at, message, "write the value itself, unless a program on the node expands it");
    }
}
