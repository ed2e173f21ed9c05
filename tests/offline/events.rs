//! What other programs and people who debug read of a run: its events, its log and its error's code.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::support::{Project, Ran, cluster, on_talos, repository};

/// Each line must fit the published schema.
fn events(project: &Project, ran: &Ran) -> Vec<Value> {
    let schema = jsonschema::validator_for(&project.ok("schema event").json()).unwrap();
    let lines: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.iter().for_each(|line| schema.validate(line).unwrap());
    lines
}

fn operations<'a>(events: &'a [Value], event: &str) -> BTreeSet<&'a str> {
    events.iter().filter(|line| line["event"] == event).map(|line| line["operation"].as_str().unwrap()).collect()
}

#[test]
fn an_apply_streams_its_plan_then_each_operation_then_its_end() {
    let project = Project::simulated(&cluster(3, 2));
    let plan = project.plan();
    let lines = events(&project, &project.ok("apply --yes --format json"));
    assert_eq!(lines[0]["plan"], plan.0);
    let planned: BTreeSet<_> = plan.ids().into_iter().filter(|id| !id.starts_with("barrier/")).collect();
    assert_eq!([operations(&lines, "started"), operations(&lines, "done")], [planned.clone(), planned]);
    let position = |event, id| lines.iter().position(|line| line["event"] == event && line["operation"] == id).unwrap();
    assert!(position("done", "init-server/cp-1") < position("started", "join-server/cp-2"));
    let last = lines.last().unwrap();
    assert_eq!((last["event"].as_str(), last.get("error")), (Some("ended"), Some(&Value::Null)));

    let again = events(&project, &project.ok("apply --format json"));
    assert_eq!(again.iter().map(|line| &line["event"]).collect::<Vec<_>>(), ["plan", "ended"]);
}

#[test]
fn however_an_apply_fails_its_last_event_says_why() {
    let project = Project::simulated(&cluster(1, 2));
    let code = |flags: &str| {
        let lines = events(&project, &project.run(&format!("apply --format json {flags}")).exits(1));
        (lines.last().unwrap()["error"]["code"].clone(), lines)
    };
    let (unasked, lines) = code("");
    assert_eq!((unasked.as_str(), operations(&lines, "started").len()), (Some("no-consent"), 0));
    project.ok("sim fail join-agent/w-1");
    let (failed, lines) = code("--yes");
    assert_eq!((failed.as_str(), operations(&lines, "failed")), (Some("incomplete"), ["join-agent/w-1"].into()));
    project.append("nonsense\n");
    assert_eq!(code("--yes").0, "invalid-input");
}

#[test]
fn a_reader_that_leaves_does_not_stop_the_apply() {
    // More events than a pipe holds, so some are written after the reader has gone.
    let project = Project::simulated(&cluster(3, 400));
    project.shell("\"$CLUSTERPLAN\" apply --simulate --yes --format json 2>/dev/null | head -n 1 >first").exits(0);
    project.ok("plan --detailed-exitcode");
}

#[test]
fn the_log_has_a_span_for_each_operation_and_host() {
    let project = Project::simulated(&cluster(1, 1));
    project.ok("plan").never_says("DEBUG");
    project.ok("sim fail join-agent/w-1");
    let ran = project.run("apply --yes -v").exits(1);
    assert!(!ran.stdout.contains("DEBUG"));
    ran.says("DEBUG observe{host=w-1.example.com}: observed answered=true")
        .says("DEBUG operation{id=init-server/cp-1 host=cp-1.example.com}: done")
        .says("DEBUG operation{id=join-agent/w-1 host=w-1.example.com}: failed code=");
}

#[test]
fn each_kind_of_error_ends_with_its_code() {
    let ends_with = |ran: Ran, code: &str| {
        let ran = ran.exits(1);
        assert!(ran.stderr.ends_with(&format!("\nError code: {code}\n")), "{}", ran.all());
    };
    let project = Project::applied(&cluster(1, 2));
    ends_with(project.run("plan --nonsense"), "invalid-input");
    ends_with(project.run("validate -f absent.toml"), "invalid-input");
    ends_with(project.run("talosconfig"), "unsupported");
    ends_with(project.run("man cluster.toml/pages"), "local");
    project.write("text.simulator.sqlite", "not a database, though long enough for one's header");
    ends_with(project.run("plan --state text"), "state");

    project.remove("w-2");
    ends_with(project.run("apply --yes"), "no-consent");
    project.ok("plan --out saved");
    project.remove("w-1");
    ends_with(project.run("apply saved --allow-destroy"), "stale-plan");
    project.ok("sim set cp-1 unreachable");
    ends_with(project.run("plan"), "blocked");

    let mut without_talosctl = Project::new(&on_talos(&cluster(1, 0)));
    without_talosctl.environment.insert("PATH".into(), "/nowhere".into());
    without_talosctl.write("talosconfig", "");
    ends_with(without_talosctl.run("import -f new.toml --talosconfig talosconfig 127.0.0.1"), "missing-program");
}

#[test]
fn troubleshooting_has_a_section_for_each_code_and_no_other() {
    let schema = Project::new("").ok("schema event").json();
    let codes = schema["definitions"]["ErrorCode"]["oneOf"].as_array().unwrap();
    let codes: BTreeSet<_> = codes.iter().map(|code| code["const"].as_str().unwrap()).collect();
    let page = fs::read_to_string(repository().join("docs/troubleshooting.md")).unwrap();
    let sections = page.lines().filter_map(|line| line.strip_prefix("## `")?.strip_suffix('`'));
    assert_eq!(sections.collect::<BTreeSet<_>>(), codes);
}
