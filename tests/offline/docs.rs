//! Every cluster file in the docs and the fixtures is valid, to clusterplan and to its schema.

use std::fs;

use crate::support::{Project, cluster, repository};

fn read_all(folder: &str, extension: &str) -> Vec<String> {
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|it| it == extension))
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
        project.ok("validate");
    }
}

#[test]
fn the_reference_names_every_key() {
    let reference = fs::read_to_string(repository().join("docs/cluster-file.md")).unwrap();
    let schema = Project::new("").ok("schema").json();
    let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    for key in tables.filter_map(|table| table["properties"].as_object()).flat_map(|keys| keys.keys()) {
        assert!(
            ["`", "[", ".", "{ ", "\n"].iter().any(|before| reference.contains(&format!("{before}{key}"))),
            "{key}"
        );
    }
}
