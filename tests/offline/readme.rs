//! The pull request's comment in the README is the one that the binary writes.

use std::fs;

use crate::support::{Project, repository};

#[test]
fn the_comment_is_what_the_binary_prints() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let project = Project::simulated(&read("fixtures/readme/cluster.toml"));
    project.write("shop.yaml", read("fixtures/readme/shop.yaml"));
    project.commit();
    project.apply();
    project.remove("w-1");
    let comment = project.ok("plan --base HEAD --format markdown").stdout;

    let readme = read("README.md");
    let quoted = readme.lines().filter_map(|line| line.strip_prefix('>'));
    let quoted: String = quoted.map(|line| format!("{}\n", line.strip_prefix(' ').unwrap_or(line))).collect();
    assert_eq!(quoted, comment, "the README should quote:\n{comment}");
}
