//! One table of `[charts]`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::manifests::Gatherer;
use super::reader::Reader;
use super::values::web_address;
use crate::config::cluster::Cluster;
use crate::config::distribution::Distribution;
use crate::config::load::tree::Item;
use crate::config::schema;
use crate::types::failure::Failure;
use crate::types::names::StackName;
use crate::types::secret::SecretRef;
use crate::types::sops;
use crate::types::stacks::{Chart, ChartRelease, ChartSource, Object, RemoteChart, Stack, manifest, overlay};

const MAX_LOCAL_CHART_BYTES: usize = 16 << 20;
const REMOTE_KEYS: [&str; 6] = ["repo", "chart", "version", "username", "password", "ca_file"];

/// `built_in` is the distribution's chart of that name, to which the table adds values. Absent if the table has a mistake.
pub fn chart(
    item: &Item,
    name: &StackName,
    stack: &Stack,
    built_in: Option<&Chart>,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) -> Option<Chart> {
    let former_errors = reader.problems.errors();
    let mut spec: schema::Chart = reader.typed(item);
    let source = match reader.path(item, "path", spec.path.take()) {
        Some(folder) => local(item, &folder, distribution, reader),
        None => remote(item, name, &mut spec, reader),
    };
    let mut chart = Chart {
        name: name.clone(),
        release: source.map(|source| ChartRelease { source, namespace: stack.namespace.clone() }),
        values: built_in.map_or(json!({}), |chart| chart.values.clone()),
        secret_values: BTreeMap::new(),
        timeout: stack.timeout,
    };
    if let Some(built_in) = built_in {
        if chart.release.is_some() || item.get("namespace").is_some() {
            let hint = "keep only its values here, or set `cni = \"none\"`";
            reader.problems.error(item.at, format!("both `network.cni` and this chart install {name}"), hint);
        }
        chart.release.clone_from(&built_in.release);
    }

    let mut encrypted = Vec::new();
    for file in spec.values_files.into_iter().flatten() {
        let Some(path) = reader.path(item, "values_files", Some(file.clone())) else { continue };
        let Some(text) = reader.file(item, "values_files", Some(file.clone())) else { continue };
        let documents = manifest::documents(&text)
            .and_then(|all| if all.iter().all(Value::is_object) { Ok(all) } else { Err("it is not a map".into()) });
        let mend = |cause| reader.problems.error(item.at, format!("{file}: {cause}"), "a values file holds one map");
        for document in documents.map_err(mend).unwrap_or_default() {
            let is_encrypted = sops::is_encrypted(&document);
            let document = if is_encrypted { sops::without_metadata(document) } else { document };
            encrypted.extend(is_encrypted.then(|| (path.clone(), document.clone())));
            overlay(&mut chart.values, document);
        }
    }
    overlay(&mut chart.values, spec.values.unwrap_or_default().into());
    // Each ciphertext that nothing has overridden stays among the values, for a review, and its secret is laid over it.
    for keys in sops::encrypted_paths(&chart.values) {
        let is_origin =
            |(_, document): &&(_, Value)| sops::value_at(document, &keys) == sops::value_at(&chart.values, &keys);
        let origin = encrypted.iter().find(is_origin);
        chart
            .secret_values
            .extend(origin.map(|(path, document)| (keys.clone(), sops::reference(path, document, keys.clone()))));
    }
    for (path, secret) in spec.secret_values.into_iter().flatten() {
        let secret = reader.secret(item.near("secret_values").near(&path), secret);
        chart.secret_values.extend(secret.map(|secret| (path.split('.').map(Into::into).collect(), secret)));
    }
    (reader.problems.errors() == former_errors && !item.has_rejected_entry()).then_some(chart)
}

fn remote(item: &Item, name: &StackName, spec: &mut schema::Chart, reader: &mut Reader<'_>) -> Option<ChartSource> {
    let repo = reader.optional(item, "repo", spec.repo.take(), |text| web_address(text, &["http", "https", "oci"]));
    let version = reader.optional(item, "version", spec.version.take(), |text| {
        let numbers = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
        let is_exact = numbers.split('.').count() == 3 && numbers.split('.').all(|part| part.parse::<u64>().is_ok());
        (is_exact && !text.contains(' ')).then(|| text.to_owned()).ok_or("name one exact version, such as \"1.16.1\"")
    });
    let chart = spec.chart.take().map_or(name.to_string(), |chart| chart.trim().to_owned());
    let place = match repo {
        Some(repo) if repo.starts_with("oci://") => Some((None, format!("{}/{chart}", repo.trim_end_matches('/')))),
        Some(repo) => Some((Some(repo), chart)),
        None => chart.starts_with("oci://").then_some((None, chart)),
    };
    let owner = format!("the chart {name}");
    if place.is_some() {
        reader.require(item, &owner, "version", "1.0.0");
    } else if REMOTE_KEYS[2..].iter().any(|key| item.get(key).is_some()) {
        reader.require(item, &owner, "repo", "https://charts.example.com");
    }
    if item.get("username").is_some() != item.get("password").is_some() {
        reader.problems.error(item.at, format!("{owner} has only one of `username` and `password`"), "give both");
    }
    let password: Option<SecretRef> =
        spec.password.take().and_then(|secret| reader.secret(item.near("password"), secret));
    let login = spec.username.take().map(|name| name.trim().to_owned()).zip(password);
    let authority = reader.file(item, "ca_file", spec.ca_file.take());
    if authority.as_ref().is_some_and(|text| !text.contains("BEGIN CERTIFICATE") || text.contains("PRIVATE KEY")) {
        reader.problems.error(
            item.near("ca_file").at,
            "`ca_file` must hold certificates, and no key",
            "name the authority's PEM file",
        );
    }
    let ((repo, chart), version) = place.zip(version)?;
    Some(ChartSource::Remote(RemoteChart { repo, chart, version, login, authority }))
}

fn local(item: &Item, folder: &Path, distribution: &dyn Distribution, reader: &mut Reader<'_>) -> Option<ChartSource> {
    for key in REMOTE_KEYS.iter().filter(|key| item.get(key).is_some()) {
        reader.problems.error(item.near(key).at, format!("`{key}` has no effect beside `path`"), "remove one of them");
    }
    let (mut files, mut size) = (BTreeMap::new(), 0);
    let mut gatherer = Gatherer { reader, key: distribution.key(), at: item.at, visited: 0 };
    let read = gatherer.walk(folder, &mut |_, path, bytes| {
        size += bytes.len();
        // A checkout's line ends must not upgrade the release.
        let bytes = String::from_utf8(bytes)
            .map_or_else(|binary| binary.into_bytes(), |text| text.replace("\r\n", "\n").into());
        files.insert(path.strip_prefix(folder).unwrap_or(path).display().to_string(), bytes);
        if size > MAX_LOCAL_CHART_BYTES {
            Err(format!("{} holds more than 16 MiB", folder.display()).into())
        } else {
            Ok(())
        }
    });
    let lacks_chart = || Failure::new(format!("{} has no Chart.yaml", folder.display()));
    let read = read.and_then(|()| files.contains_key("Chart.yaml").then_some(()).ok_or_else(lacks_chart));
    read.map_err(|cause| reader.problems.error(item.near("path").at, cause, "name a chart's own folder")).ok()?;
    Some(ChartSource::Local(Arc::new(files)))
}

/// The error is a message and a hint.
pub fn stack(
    chart: Chart,
    stack: Stack,
    cluster: &Cluster,
    distribution: &dyn Distribution,
) -> Result<Stack, (String, String)> {
    let bodies = distribution.chart(cluster, &chart).map_err(|error| (error.message, error.hint))?;
    let objects = bodies.into_iter().map(Object::new).collect::<Result<_, _>>();
    let objects = objects.map_err(|failure| (failure.cause, "rename the chart".into()))?;
    Ok(Stack { objects, chart: Some(Arc::new(chart)), ..stack })
}
