//! Every cluster file in the docs and the fixtures is valid, to clusterplan and to its schema.

use std::fs;

use crate::support::{Project, cluster, repository};

fn read_all(folder: &str, extension: &str) -> Vec<String> {
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

#[test]
fn every_example_is_valid() {
    let pages = [read_all(".", "md"), read_all("docs", "md")].concat();
    let blocks = pages
        .iter()
        .flat_map(|page| page.split("```toml\n").skip(1))
        .map(|rest| rest.split("```").next().unwrap().to_owned());
    let examples: Vec<String> = blocks.chain(read_all("fixtures/clusters", "toml")).collect();
    assert!(examples.len() > 4);
    let schema = jsonschema::validator_for(&Project::new("").ok("schema").json()).unwrap();
    assert!(!schema.is_valid(&serde_json::json!({ "nodes": { "a": { "rol": "agent" } } })));
    for example in examples {
        schema.validate(&toml::from_str(&example).unwrap()).unwrap();
        // A fragment is laid over a whole file.
        let project = Project::new(&if example.contains("[cluster]") {
            example
        } else {
            format!("include = [\"base.toml\"]\n{example}")
        });
        project.write("base.toml", cluster(1, 0));
        for certificate in ["company.pem", "cluster.pem"] {
            project.write(certificate, "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
        }
        project.ok("validate");
    }
}

/// The names in the reference's code: its spans in backticks, and the keys of its examples.
fn documented_paths(reference: &str) -> Vec<Vec<&str>> {
    let (mut code, mut is_example) = (Vec::new(), false);
    for line in reference.lines() {
        match line.starts_with("```") {
            true => is_example = !is_example,
            false if is_example => {
                code.extend(line.split(['{', ',']).filter_map(|pair| Some(pair.split_once(" = ")?.0)))
            }
            false => code.extend(line.split('`').skip(1).step_by(2)),
        }
        code.extend(line.strip_prefix('[').filter(|_| is_example));
    }
    code.into_iter()
        .map(|span| span.split(" = ").next().unwrap().trim_matches([' ', '[', ']']).split('.').collect())
        .collect()
}

#[test]
fn the_reference_names_every_key() {
    let reference = fs::read_to_string(repository().join("docs/cluster-file.md")).unwrap();
    let paths = documented_paths(&reference);
    let schema = Project::new("").ok("schema").json();
    let keys_of = |table: &serde_json::Value| {
        table["properties"].as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect::<Vec<_>>()
    };
    let mut missing = Vec::new();
    for table in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
        missing.extend(keys_of(table).into_iter().filter(|key| !paths.iter().flatten().any(|name| name == key)));
    }
    // A key of a cluster-wide table must stand under its table's name, since others may be spelt like it.
    for (name, table) in schema["properties"].as_object().unwrap().iter().filter(|(name, _)| *name != "defaults") {
        let reference = [&table["$ref"], &table["allOf"][0]["$ref"], &table["anyOf"][0]["$ref"]]
            .into_iter()
            .find_map(|target| target.as_str());
        let keys = reference.map(|target| keys_of(schema.pointer(&target[1..]).unwrap())).unwrap_or_default();
        assert!(name != "cluster" || !keys.is_empty());
        missing.extend(keys.iter().filter(|key| !paths.contains(&vec![name, key])).map(|key| format!("{name}.{key}")));
    }
    assert_eq!(missing, [""; 0]);
}
