//! The tables `[stacks]` and `[charts]`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use petgraph::graphmap::DiGraphMap;
use serde_json::json;

use super::charts;
use super::manifests::{Gatherer, MEND, is_manifest};
use super::reader::Reader;
use super::values::{duration, namespace, web_address};
use crate::config::cluster::Cluster;
use crate::config::distribution::Distribution;
use crate::config::load::tree::{Item, Value as Written};
use crate::config::schema::{self, Texts};
use crate::types::failure::Failure;
use crate::types::names::{StackName, is_dns_name};
use crate::types::stacks::{self, Pending, Stack, StackKind, Stacks};
use crate::types::words;

pub fn stacks(
    root: &Item,
    cluster: Option<&Cluster>,
    distribution: &dyn Distribution,
    reader: &mut Reader<'_>,
) -> Stacks {
    let (mut all, mut places) = (Stacks::new(), BTreeMap::new());
    let mut tables =
        [("stacks", StackKind::Stack), ("charts", StackKind::Chart)].map(|(key, kind)| (root.table_at(key), kind));
    let built_in = cluster.and_then(|cluster| distribution.network_chart(cluster));
    if let (Some(chart), Written::Table(charts)) = (&built_in, &mut tables[1].0.value) {
        charts.entry(chart.name.to_string()).or_insert(Item::table(root.near("network").near("cni").at));
    }
    // The names of the tables that have a mistake of their own.
    let mut broken = BTreeSet::new();
    for (table, kind) in &tables {
        for (name, item) in table.entries() {
            let Some(name) = reader.parse::<StackName, _>(item, "name", name, str::parse) else { continue };
            let common = common(item, *kind, reader);
            let made = match (kind, cluster) {
                _ if !matches!(item.value, Written::Table(_)) => Ok(Vec::new()),
                (StackKind::Stack, _) => manifests(item, &name, common, distribution, reader),
                (_, Some(cluster)) => {
                    let built_in = built_in.as_ref().filter(|chart| chart.name == name);
                    let chart = charts::chart(item, &name, &common, built_in, distribution, reader);
                    let stack = chart.map(|chart| charts::stack(chart, common, cluster, distribution));
                    stack.transpose().map(|stack| Vec::from_iter(stack.map(|stack| (name.clone(), stack))))
                }
                (_, None) => Ok(Vec::new()),
            };
            let made =
                made.map_err(|(message, hint)| reader.problems.error(item.at, message, hint)).unwrap_or_default();
            broken.extend(made.is_empty().then_some(name));
            for (name, stack) in made {
                if places.insert(name.clone(), item.clone()).is_some() {
                    reader.problems.error(item.at, format!("two stacks or charts are called {name}"), "rename one");
                }
                all.insert(name, stack);
            }
        }
    }
    stacks::scope(&mut all, |_| None);
    let is_broken = |name: &StackName| broken.iter().any(|table| name.as_str().starts_with(table.as_str()));
    let known: BTreeSet<_> = all.keys().cloned().collect();
    all.values_mut().for_each(|stack| stack.depends_on.retain(|name| known.contains(name) || !is_broken(name)));
    link(&mut all, &places, reader);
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
        allows_replacement: false,
        chart: None,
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
    stack.allows_replacement = spec.allow_replace == Some(true);
    if ["path", "inline", "url", "secrets"].iter().all(|key| item.get(key).is_none()) {
        return Err((format!("the stack {name} has no manifests"), "give it `path`, `inline` or `url`".into()));
    }
    let mend = |failure: Failure| (failure.cause, MEND.to_owned());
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
    if let Some(headers) = item.get("headers").filter(|_| item.get("url").is_none()) {
        reader.problems.error(headers.at, "`headers` has no effect without `url`", "remove it");
    }
    let headers = spec.headers.into_iter().flatten().filter_map(|(name, secret)| {
        let item = item.near("headers").near(&name);
        let name = reader.parse(item, "header's name", &name, |name| {
            is_dns_name(&name.to_lowercase().replace('_', "-"), 200)
                .then(|| name.to_owned())
                .ok_or("use letters, digits and `-`")
        });
        name.zip(reader.secret(item, secret))
    });
    let headers = headers.collect();
    stack.pending.extend(url.zip(sha256).map(|(url, sha256)| Pending::Download { url, sha256, headers }));
    for (name, secret) in spec.secrets.into_iter().flatten() {
        stack.pending.extend(made_secret(item.near("secrets").near(&name), &name, secret, reader));
    }

    let mut gatherer = Gatherer { reader, key: distribution.key(), at: item.at, visited: 0 };
    gatherer.add_text(Path::new("`inline`"), &spec.inline.unwrap_or_default(), &mut stack);
    if spec.split != Some(true) {
        for failure in paths.iter().filter_map(|path| gatherer.add(path, &mut stack).err()).collect::<Vec<_>>() {
            reader.problems.error(item.at, failure, MEND);
        }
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

fn made_secret(item: &Item, name: &str, spec: schema::MadeSecret, reader: &mut Reader<'_>) -> Option<Pending> {
    let name = reader.parse(item, "Secret's name", name, |name| {
        Some(name.to_lowercase()).filter(|name| is_dns_name(name, 253)).ok_or("use letters, digits, `-` and `.`")
    });
    if item.get("data").is_none() {
        reader.problems.error(item.at, "this Secret has no `data`", "add `data.password = { env = \"NAME\" }`");
    }
    let data = spec.data.into_iter().flatten().filter_map(|(key, secret)| {
        let item = item.near("data").near(&key);
        let key = reader.parse(item, "key of a Secret", &key, |key| {
            let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            is_plain.then(|| key.to_owned()).ok_or("use letters, digits, `-`, `_` and `.`")
        });
        key.zip(reader.secret(item, secret))
    });
    let data = data.collect();
    let metadata = json!({ "name": name?, "namespace": reader.optional(item, "namespace", spec.namespace, namespace) });
    let kind = spec.r#type.as_deref().map_or("Opaque", str::trim);
    Some(Pending::Secret {
        body: json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind }),
        data,
    })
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
                let nearest = words::nearest(wanted.as_str(), names.iter().map(|(name, _)| name.as_str()));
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
