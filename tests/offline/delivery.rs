//! What comes with the binary: its archive, its man pages, and its manners at a terminal.

use crate::support::{Project, cluster, repository};

#[test]
fn a_release_holds_the_licence_the_man_pages_and_the_completions() {
    let (project, version) = (Project::new(""), env!("CARGO_PKG_VERSION"));
    let bundle =
        |tag| project.shell(&format!("'{}/release/bundle.sh' \"$CLUSTERPLAN\" {tag} any dist", repository().display()));
    bundle("v0.0.0".into()).exits(1).says("The tag is v0.0.0");
    bundle(format!("v{version}")).exits(0);
    let unpacked =
        "tar -xzf dist/*.tar.gz; cd clusterplan-v*; ls . completions; cat man1/clusterplan-snapshot-restore.1";
    project.shell(unpacked).exits(0).says("LICENSE").says("_clusterplan").says(r"\-\-from\-server");
    project.shell("cat clusterplan-v*/man1/clusterplan-plan.1").says(".SH EXAMPLES\n.nf\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_terminal_gets_colours_unless_no_color_is_set() {
    let project = Project::new(&cluster(1, 1));
    project.write("bad.toml", "[cluster]\nnam = 1\n");
    let has_colour = |setting: &str, arguments: &str| {
        let shown =
            project.shell(&format!("TERM=xterm {setting} script -qc \"'$CLUSTERPLAN' {arguments}\" /dev/null")).stdout;
        shown
            .split("\x1b[")
            .skip(1)
            .any(|code| code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m'))
    };
    for arguments in
        ["--help", "validate -f bad.toml", "plan --simulate", "apply --simulate --yes -v", "status --simulate"]
    {
        assert!(!has_colour("NO_COLOR=1", arguments) && has_colour("", arguments), "{arguments}");
    }
}
