//! What we parse, with seeded damage: it is read or refused, with no panic and no escape code.
//! Host reports are fuzzed by the providers' own tests.

use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::version::Version;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::harness::seeded;
use crate::plugins::with_programs;
use crate::support::{Project, Ran, cluster, node};

const HOSTILE: &str = "a \x1b[2J\r\u{9b}2J\u{202e}é";

fn pointers(value: &Value, at: String) -> Vec<String> {
    let inner: Vec<_> = match value {
        Value::Object(table) => table.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(position, child)| (position.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    inner.into_iter().flat_map(|(key, child)| pointers(child, format!("{at}/{key}"))).chain([at.clone()]).collect()
}

/// `sample` with a few values changed. Most keep their type, or few would get past the parser.
fn damaged(sample: Value) -> impl Strategy<Value = String> {
    let places = pointers(&sample, String::new());
    prop::collection::vec((select(places.clone()), select(places), any::<Index>()), 1..4).prop_map(move |changes| {
        let mut whole = sample.clone();
        for (place, other, choice) in changes {
            let Some(value) = whole.pointer_mut(&place) else { continue };
            let alike = match &*value {
                Value::Bool(flag) => [json!(!flag), json!(!flag)],
                Value::Number(_) => [json!(0), json!(u64::MAX)],
                Value::Array(list) => [json!([]), json!([&list[..], &list[..]].concat())],
                Value::Object(_) => [json!({}), json!({ HOSTILE: HOSTILE })],
                _ => [json!(""), json!(HOSTILE)],
            };
            let unlike = [sample.pointer(&other).unwrap().clone(), Value::Null];
            *value = choice.get(&[alike.clone(), alike, unlike].concat()).clone();
        }
        whole.to_string()
    })
}

/// Colours are forced on, because without them every escape code is stripped.
fn harmless(project: &Project, arguments: &str) -> Result<Ran, TestCaseError> {
    let ran = project.shell(&format!("CLICOLOR_FORCE=1 exec \"$CLUSTERPLAN\" {arguments}"));
    let text = ran.all();
    prop_assert!([0, 1].contains(&ran.code), "{}", text);
    prop_assert!(!text.contains("\x1b[2J") && !text.contains(['\r', '\u{9b}', '\u{202e}']), "{:?}", text);
    Ok(ran)
}

#[test]
fn a_version_or_a_destination_reads_back_as_itself() {
    let number = "([0-9]{1,2}|65535|65536|-1|\\+1|٣|)";
    let versions = format!(" ?[vV]?{number}\\.{number}\\.{number}(-[rR]c{number})?(\\+[kK]3s{number})?[ .İ]?");
    proptest!(seeded(2000), |(text in proptest::string::string_regex(&versions).unwrap())| {
        if let Ok(version) = text.parse::<Version>() {
            prop_assert_eq!(version.to_string().parse::<Version>().ok(), Some(version));
            prop_assert!(!version.next_minor().is_empty() && version.minors_after(version) == 0);
        }
    });
    proptest!(seeded(2000), |(text in r"(ops|Box|@|:|::|\[|\]|22|2222|65536|192\.0\.2\.1|2001:db8|-|\.|%|é| ){1,6}")| {
        if let Ok(destination) = text.parse::<Destination>() {
            let key = destination.key();
            prop_assert!(!key.as_str().starts_with('-') && !key.as_str().contains([' ', '@']));
            prop_assert_eq!(key.as_str().parse::<Destination>().ok().map(|destination| destination.key()), Some(key));
        }
    });
}

#[test]
fn a_saved_plan_is_shown_and_run_or_refused() {
    let project = Project::applied(&cluster(1, 2));
    let model = project.read(".clusterplan/simulator.json");
    project.remove("w-2");
    project.edit("[nodes]", "k3s.debug = true\n[nodes]");
    project.append(&node("w-3", "w-3", "zone = \"a\""));
    project.append("[stacks.s]\ninline = \"{ apiVersion: v1, kind: ConfigMap, metadata: { name: a } }\"\n");
    project.ok("plan --out saved");
    let sample = serde_json::from_str(&project.read("saved")).unwrap();
    proptest!(seeded(40), |(text in damaged(sample))| {
        project.write("saved", text);
        project.write(".clusterplan/simulator.json", &model);
        harmless(&project, "show saved")?;
        harmless(&project, "show saved --format markdown --max-bytes 1000")?;
        if harmless(&project, "apply saved --simulate --allow-destroy")?.code == 0 {
            project.ok("plan --detailed-exitcode");
        } else {
            let now: Value = serde_json::from_str(&project.read(".clusterplan/simulator.json")).unwrap();
            prop_assert!(now == serde_json::from_str::<Value>(&model).unwrap(), "it ran in part");
        }
    });
}

/// No reply has a login, so no connection is made.
#[test]
fn a_plugins_reply_is_planned_with_or_refused() {
    let plugin = "#!/bin/sh\ncat \"$HOME/reply\"; cat \"$HOME/reply\" >&2\n";
    let project = with_programs("acme", &[("clusterplan-provider-acme", plugin)]);
    project.append("acme = { size = 2, disk = \"9G\", tags = [\"a\"] }\n");
    let machine =
        |name, state| json!({ "name": name, "id": "1", "state": state, "settings": { "size": 1, "disk": "8G" } });
    let properties = json!({ "size": { "anyOf": [{ "type": "integer" }] }, "disk": { "type": ["string", "null"] },
        "tags": { "type": "array", "items": { "type": "string" } } });
    let sample = json!({
        "protocol": 1, "error": null, "schema": { "type": "object", "properties": properties }, "replace": ["tags"], "grow": ["disk"],
        "machines": [machine("shop-cp-1", "stopped"), machine("shop-w-1", "running"), machine("other", "foreign")],
    });
    project.write("reply", sample.to_string());
    project.run("plan").says("acme:shop-cp-1");
    proptest!(seeded(50), |(text in damaged(sample))| {
        project.write("reply", text);
        harmless(&project, "plan -v")?;
    });
}

#[test]
fn any_value_in_the_file_reaches_the_terminal_as_text() {
    let project = Project::applied(&cluster(1, 0));
    let pieces = r#"(\x1b\[2J|\r|\n|\u{9b}|\u{202e}|\$\(id\)|`|'|"|\\| |a){1,6}"#;
    proptest!(seeded(10), |(text in pieces)| {
        let node = json!({ "annotations": { "a": text }, "k3s": { "kubelet-arg": [format!("a=a{text}a")] },
            "files": { "/etc/a": { "content": text } } });
        let chart = json!({ "repo": "https://example.com", "version": "1.0.0", "values": { text.clone(): text } });
        project.write("more.json", json!({ "defaults": node, "charts": { "c": chart } }).to_string());
        project.set(&format!("include = [\"more.json\"]\n{}", cluster(1, 0)));
        for format in ["text", "markdown"] {
            harmless(&project, &format!("plan --simulate --format {format}"))?.exits(0).says("/etc/a");
        }
        project.write("more.json", json!({ "defaults": { "zone": text, text.clone(): 1 } }).to_string());
        harmless(&project, "validate")?.exits(1);
    });
}
