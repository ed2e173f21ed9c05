//! Reads what `helm template` prints, and what Helm keeps of it in a release.

use std::collections::HashMap;

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::{Object, Rendered, manifest};

/// Most documents are the same in each run, and so are parsed once.
pub type Parsed = HashMap<String, Vec<Object>>;

pub fn parse_rendered(text: &str, namespace: &str, parsed: &mut Parsed) -> Result<Vec<Rendered>, Failure> {
    let (mut all, mut source) = (Vec::new(), "");
    for document in text.strip_prefix("---\n").unwrap_or(text).split("\n---\n") {
        // Helm names a file once, and one under `crds/` may hold several documents.
        source = document.strip_prefix("# Source: ").and_then(|rest| rest.lines().next()).unwrap_or(source);
        if !parsed.contains_key(document) {
            parsed.insert(document.into(), objects(document).map_err(|cause| format!("{source}: {cause}"))?);
        }
        let is_from_crds = source.contains("/crds/") && !source.contains("/templates/");
        all.extend(parsed[document].iter().cloned().map(|mut object| {
            object.place(object.id.is_usually_namespaced(), namespace);
            Rendered { object, is_from_crds }
        }));
    }
    Ok(all)
}

fn objects(text: &str) -> Result<Vec<Object>, Failure> {
    let mut documents = manifest::documents(text)?;
    // A hook may leave its name to the API server.
    for metadata in documents.iter_mut().filter_map(|document| document.get_mut("metadata")?.as_object_mut()) {
        if let Some(start) = metadata.get("generateName").cloned() {
            metadata.entry("name").or_insert(start);
        }
    }
    manifest::objects_in(documents)
}
