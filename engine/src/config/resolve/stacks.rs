//! The tables `[stacks]` and `[charts]`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use petgraph::graphmap::DiGraphMap;
use serde_json::Value;
use url::Url;

use super::manifests::{Gatherer, is_manifest};
use super::reader::Reader;
use super::values::{duration, namespace};
use crate::config::cluster::Cluster;
use crate::config::distribution::Distribution;
use crate::config::load::tree::{Item, Value as Written};
use crate::config::schema::{self, Texts};
use crate::types::failure::Failure;
use crate::types::names::StackName;
use crate::types::stacks::{self, Chart, ChartRelease, Object, Pending, Stack, StackKind, Stacks, manifest};

pub fn stacks(
    root: &Item,
    cluster: Option<&Cluster>,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) -> Stacks {
    let (mut all, mut places) = (Stacks::new(), BTreeMap::new());
    for (key, kind) in [("stacks", StackKind::Stack), ("charts", StackKind::Chart)] {
        for (name, item) in root.table_at(key).entries().filter(|(_, item)| matches!(item.value, Written::Table(_))) {
            let Some(name) = reader.parse::<StackName, _>(item, "name", name, str::parse) else { continue };
            let common = common(item, kind, reader);
            let made = match (kind, cluster) {
                (StackKind::Stack, _) => manifests(item, &name, common, distribution, reader),
                (_, Some(cluster)) => {
                    chart(item, &name, common, cluster, distribution, reader).map(|stack| vec![(name, stack)])
                }
                (_, None) => continue,
            };
            for (name, stack) in
                made.map_err(|(message, hint)| reader.problems.error(item.at, message, hint)).unwrap_or_default()
            {
                if places.insert(name.clone(), item.clone()).is_some() {
                    reader.problems.error(item.at, format!("two stacks or charts are called {name}"), "rename one");
                }
                all.insert(name, stack);
            }
        }
    }
    stacks::scope(&mut all, |_| None);
    if reader.problems.errors() == 0 {
        link(&mut all, &places, reader);
    }
    all
}

type Mistake = (String, String);

fn common(item: &Item, kind: StackKind, reader: &mut Reader<'_>) -> Stack {
    let spec: schema::Deployed = reader.typed(item);
    Stack {
        kind,
        objects: Vec::new(),
        pending: Vec::new(),
        fault: None,
        namespace: reader.optional(item, "namespace", spec.namespace, namespace).unwrap_or("default".into()),
        group: None,
        depends_on: reader.each(item, "depends_on", spec.depends_on, |name| name.to_lowercase().parse()),
        waits: true,
        timeout: reader.optional(item, "timeout", spec.timeout, duration).unwrap_or(Duration::from_secs(300)),
        is_bootstrap: spec.bootstrap == Some(true),
        forces: false,
        allows_empty: false,
    }
}

fn manifests(
    item: &Item,
    name: &StackName,
    mut stack: Stack,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) -> Result<Vec<(StackName, Stack)>, Mistake> {
    let spec: schema::Stack = reader.typed(item);
    (stack.waits, stack.forces) = (spec.wait == Some(true), spec.force == Some(true));
    stack.allows_empty = spec.allow_empty == Some(true);
    if ["path", "inline", "url"].iter().all(|key| item.get(key).is_none()) {
        return Err((format!("the stack {name} has no manifests"), "give it `path`, `inline` or `url`".into()));
    }
    let mend = |failure: Failure| (failure.cause, "nothing is applied or pruned until this is mended".to_owned());
    let paths =
        spec.path.into_iter().flat_map(Texts::into_list).filter_map(|path| reader.path(item, "path", Some(path)));
    let paths: Vec<_> = paths.collect();

    if item.get("url").is_some() {
        reader.require(item, &format!("the stack {name}"), "sha256", "what `sha256sum` prints for the file");
    }
    let url = reader.optional(item, "url", spec.url, |text| web_address(text, &["http", "https"]));
    let sha256 = reader.optional(item, "sha256", spec.sha256, |text| {
        let sum = text.to_lowercase().trim_start_matches("sha256:").to_owned();
        (sum.len() == 64 && sum.bytes().all(|b| b.is_ascii_hexdigit())).then_some(sum).ok_or("write 64 hex digits")
    });
    stack.pending.extend(url.zip(sha256).map(|(url, sha256)| Pending::Download { url, sha256 }));
    stack.objects = manifest::objects(&spec.inline.unwrap_or_default())
        .map_err(|cause| mend(format!("`inline`: {cause}").into()))?;

    let mut gatherer = Gatherer { reader, key: distribution.key(), visited: 0 };
    if spec.split != Some(true) {
        paths.iter().try_for_each(|path| gatherer.add(path, &mut stack)).map_err(mend)?;
        return Ok(vec![(name.clone(), stack)]);
    }
    let wants_folder = || {
        ("`split` takes one folder of folders".to_owned(), "give only `path`, with no manifest at its top".to_owned())
    };
    let ([folder], true) = (&paths[..], stack.objects.is_empty() && stack.pending.is_empty()) else {
        return Err(wants_folder());
    };
    let entries = gatherer.entries(folder).map_err(mend)?.filter(|all| {
        all.iter().any(|entry| !entry.is_file) && !all.iter().any(|entry| entry.is_file && is_manifest(&entry.name))
    });
    let parts = entries.ok_or_else(wants_folder)?.into_iter().filter(|entry| !entry.is_file).map(|entry| {
        let part = format!("{name}-{}", entry.name.to_lowercase().replace(['_', ' '], "-"));
        let part: StackName =
            part.parse().map_err(|hint| (format!("{part} is not a valid name for a stack"), format!("{hint}")))?;
        let mut stack = Stack { group: Some(name.clone()), ..stack.clone() };
        gatherer.add(&folder.join(&entry.name), &mut stack).map_err(mend)?;
        Ok((part, stack))
    });
    parts.collect()
}

fn web_address(text: &str, schemes: &[&str]) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| schemes.contains(&url.scheme()));
    url.map(|_| text.to_owned()).ok_or("write a URL that starts with https://")
}

fn chart(
    item: &Item,
    name: &StackName,
    stack: Stack,
    cluster: &Cluster,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) -> Result<Stack, Mistake> {
    let spec: schema::Chart = reader.typed(item);
    let repo = reader.optional(item, "repo", spec.repo, |text| web_address(text, &["http", "https", "oci"]));
    let version = reader.optional(item, "version", spec.version, |text| {
        let numbers = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
        let is_exact = numbers.split('.').count() == 3 && numbers.split('.').all(|part| part.parse::<u64>().is_ok());
        (is_exact && !text.contains(' ')).then(|| text.to_owned()).ok_or("name one exact version, such as \"1.16.1\"")
    });
    let chart = spec.chart.map_or(name.to_string(), |chart| chart.trim().to_owned());
    let source = match repo {
        Some(repo) if repo.starts_with("oci://") => Some((None, format!("{}/{chart}", repo.trim_end_matches('/')))),
        Some(repo) => Some((Some(repo), chart)),
        None => chart.starts_with("oci://").then_some((None, chart)),
    };
    if source.is_some() {
        reader.require(item, &format!("the chart {name}"), "version", "1.0.0");
    } else if item.get("version").is_some() {
        reader.require(item, &format!("the chart {name}"), "repo", "https://charts.example.com");
    }

    let mut values = Value::Object(Default::default());
    for file in spec.values_files.into_iter().flatten() {
        let Some(text) = reader.file(item, "values_files", Some(file.clone())) else { continue };
        let mend = |cause: Failure| (format!("{file}: {cause}"), "a values file holds one map".to_owned());
        for document in manifest::documents(&text).map_err(mend)? {
            overlay(
                &mut values,
                Some(document).filter(Value::is_object).ok_or_else(|| mend("it is not a map".into()))?,
            );
        }
    }
    overlay(&mut values, spec.values.unwrap_or_default().into());
    let secrets = spec.secret_values.into_iter().flatten();
    let secret_values = secrets.filter_map(|(path, secret)| {
        Some((path.clone(), reader.secret(item.near("secret_values").near(&path), secret)?))
    });
    let secret_values = secret_values.collect();

    if reader.problems.errors() > 0 {
        return Ok(stack);
    }
    let release = source.zip(version).map(|((repo, chart), version)| ChartRelease {
        repo,
        chart,
        version,
        namespace: stack.namespace.clone(),
    });
    let chart = Chart { name: name.clone(), release, values, secret_values, timeout: stack.timeout };
    let bodies = distribution.chart(cluster, &chart).map_err(|error| (error.message, error.hint))?;
    let objects = bodies
        .into_iter()
        .map(Object::new)
        .collect::<Result<_, _>>()
        .map_err(|failure| (failure.cause, "rename the chart".into()))?;
    Ok(Stack { objects, ..stack })
}

/// As Helm merges values: maps by key, and all else whole.
pub fn overlay(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            upper.into_iter().for_each(|(key, value)| overlay(lower.entry(key).or_insert(Value::Null), value));
        }
        (lower, upper) => *lower = upper,
    }
}

/// Turns a dependency on a split folder into one on each of its stacks, and checks the whole.
fn link(all: &mut Stacks, places: &BTreeMap<StackName, Item>, reader: &mut Reader<'_>) {
    let names: Vec<_> = all.iter().map(|(name, stack)| (name.clone(), stack.group.clone())).collect();
    let mut owners = BTreeMap::new();
    for (name, stack) in all.iter_mut() {
        let mut resolved = BTreeSet::new();
        for wanted in &stack.depends_on {
            let matches: Vec<_> =
                names.iter().filter(|(other, group)| other == wanted || group.as_ref() == Some(wanted)).collect();
            if matches.is_empty() {
                let nearest =
                    crate::types::words::nearest(wanted.as_str(), names.iter().map(|(name, _)| name.as_str()));
                let hint = nearest.map_or("name a stack or a chart".into(), |name| format!("did you mean `{name}`?"));
                reader.problems.error(
                    places[name].near("depends_on").at,
                    format!("{name} depends on {wanted}, which is not in the file"),
                    hint,
                );
            }
            resolved.extend(matches.into_iter().map(|(other, _)| other.clone()));
        }
        stack.depends_on = resolved;
        for object in &stack.objects {
            if let Some(first) = owners.insert(object.id.clone(), name.clone()) {
                reader.problems.error(
                    places[name].at,
                    format!("{} is in {first}, and again in {name}", object.id),
                    "keep one of them",
                );
            }
        }
    }
    let edges = all.iter().flat_map(|(name, stack)| stack.depends_on.iter().map(move |other| (name, other)));
    if let Err(cycle) = petgraph::algo::toposort(&DiGraphMap::<_, ()>::from_edges(edges), None) {
        let name = cycle.node_id();
        reader.problems.error(
            places[name].near("depends_on").at,
            format!("{name} depends on itself, by way of `depends_on`"),
            "break the circle",
        );
    }
}
