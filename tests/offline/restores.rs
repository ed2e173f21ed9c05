//! A restore that another has overtaken.

use crate::support::{Project, cluster};

/// cp-1 is reset and lost, the restore is made again without it, and then it comes back.
fn with_two_clusters() -> Project {
    let project = Project::applied(&cluster(3, 1));
    project.ok("sim fail rejoin/cp-2");
    project.run("snapshot restore --from-server cp-1 --yes --allow-destroy").exits(1).says("reset-server/cp-1");
    project.clear_failures();
    project.ok("sim set cp-1 unreachable");
    project.remove("cp-1");
    project.ok("snapshot restore --from-server cp-2 --yes --allow-destroy");
    project.set(&cluster(3, 1));
    project.ok("sim set cp-1 healthy");
    project
}

#[test]
fn two_clusters_are_named_and_the_later_one_stays() {
    let project = with_two_clusters();
    let sides = "two clusters: one on cp-2, cp-3 (from restore 2, on cp-2), and one on cp-1 (from restore 1, on cp-1)";
    project.run("status").exits(1).says(sides);
    project.ok("plan").says(sides).never_says("resume it");
    assert_eq!(project.plan().disruptive().iter().filter(|id| !id.ends_with("/cp-1")).count(), 0);
    project.apply();
    project.ok("status").says("3 of 3 servers are up");
}

#[test]
fn the_command_of_the_stale_restore_starts_afresh_and_says_what_it_replaces() {
    let project = with_two_clusters();
    let restore = "snapshot restore --from-server cp-1 --yes --allow-destroy";
    project.ok(restore).says("this replaces them all").says("reset-server/cp-1");
    project.ok("status").says("3 of 3 servers are up");
}

#[test]
fn of_two_restores_that_knew_nothing_of_each_other_neither_wins_by_itself() {
    let project = Project::applied(&cluster(3, 0));
    let snapshot = project.ok("snapshot save").stdout.trim().to_owned();
    project.ok("sim fail rejoin/cp-2");
    project.run("snapshot restore --from-server cp-3 --yes --allow-destroy").exits(1).says("reset-server/cp-3");
    project.ok("sim set cp-2 healthy");
    project.ok("sim set cp-1 wiped");
    project.ok("sim set cp-2 wiped");
    project.ok("sim set cp-3 unreachable");
    project.remove("cp-3");
    project.write(&snapshot, "");
    project.ok(&format!("snapshot restore ./{snapshot} --yes --allow-destroy"));
    project.set(&cluster(3, 0));
    project.ok("sim set cp-3 healthy");

    project.run("apply --yes --allow-destroy").exits(1).says("two clusters").says("choose one").never_says("resume it");
    project.ok("snapshot restore --from-server cp-1 --yes --allow-destroy");
    project.ok("status").says("3 of 3 servers are up");
}

#[test]
fn the_loss_is_dated_from_the_snapshot_and_not_from_its_file() {
    let project = Project::applied(&cluster(1, 0));
    project.write("on-demand-cp-1-1700000000", "");
    project.run("snapshot restore ./on-demand-cp-1-1700000000").says("since 2023-11-14 22:13:20 UTC is lost");
    project.write("renamed", "");
    project.run("snapshot restore ./renamed").says("since the snapshot is lost");
}
