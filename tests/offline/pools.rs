//! Which member a pool gives up.

use crate::support::{Project, VERSION};

fn pool() -> Project {
    Project::applied(&format!(
        "[cluster]\nname = \"shop\"\nversion = \"{VERSION}\"\n[defaults]\nprovider = \"lima\"\n\
         [nodes.cp-1]\nrole = \"server\"\n[pools.w]\nrole = \"agent\"\ncount = 3\n"
    ))
}

fn machines(project: &Project) -> Vec<String> {
    let mut ids: Vec<_> =
        project.plan().ids().into_iter().filter(|id| id.contains("-machine/")).map(str::to_owned).collect();
    ids.sort();
    ids
}

#[test]
fn the_member_that_the_file_names_goes_even_if_another_is_down() {
    let project = pool();
    project.commit();
    project.edit("count = 3", "count = 2\nwithout = [\"w-1\"]");
    project.review("--format json").says("delete-machine/w-1").never_says("delete-machine/w-3");
    project.ok("sim set w-3 unreachable");
    assert_eq!(machines(&project), ["delete-machine/w-1"]);
    project.ok("sim set w-3 healthy");

    project.ok("plan --out saved");
    project.edit("\"w-1\"", "\"w-2\"");
    project.run("apply saved").exits(1).says("the cluster file has changed");
    project.edit("\"w-2\"", "\"w-1\"");
    project.ok("apply saved --allow-destroy");
    project.remove("without");
    project.ok("plan --detailed-exitcode");
}

#[test]
fn at_the_same_count_another_member_takes_its_place() {
    let project = pool();
    project.append("without = [\"w-2\", \"w-4\"]\n");
    assert_eq!(machines(&project), ["create-machine/w-5", "delete-machine/w-2"]);
    project.apply();
    for name in ["cp-1", "w-0", "2"] {
        project.edit("\"w-4\"", &format!("\"{name}\""));
        project.run("validate").exits(1).says("name a member of this pool");
        project.edit(&format!("\"{name}\"]"), "\"w-4\"]");
    }
    project.edit("count = 3", "hosts = [\"a\"]");
    project.run("validate").exits(1).says("`without` needs `count`");
}
