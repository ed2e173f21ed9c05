//! A checkout that lacks the change applied last is refused, whatever its dates. Rewritten history is not.

use crate::support::{Project, Ran, cluster, node};

const APPLY: &str = "apply --yes --allow-destroy";

/// `main` has one agent. The branch `change`, which is checked out and applied, adds `w-2`.
fn applied_from_a_branch() -> Project {
    let project = Project::simulated(&cluster(3, 1));
    project.commit();
    project.apply();
    git(&project, "git branch -M main; git checkout -qb change");
    project.append(&node("w-2", "w-2", ""));
    project.commit();
    project.apply();
    project
}

#[track_caller]
fn git(project: &Project, script: &str) -> Ran {
    let git = r#"git() { command git -c user.name=tests -c user.email=tests@example.com "$@"; }"#;
    project.shell(&format!("{git}\n{script}")).exits(0)
}

/// Leaves `main` as a clone has it that never fetched the branch.
fn forget_the_branch(project: &Project) {
    git(
        project,
        "git checkout -q main; git branch -qD change; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
}

fn commit_an_edit(project: &Project, year: u32) {
    project.append(&node("w-9", "w-9", ""));
    git(project, &format!("export GIT_COMMITTER_DATE={year}-01-01T00:00:00Z; git commit -qam edit"));
}

#[test]
fn an_older_checkout_is_refused() {
    let project = applied_from_a_branch();
    git(&project, "git checkout -q main");
    project.ok("plan").says("older than the commit last applied");
    project.run(APPLY).exits(1).says("--supersede");
    project.ok(&format!("{APPLY} --supersede"));
}

#[test]
fn a_stale_clone_with_a_later_commit_of_its_own_is_refused_even_while_the_api_is_down() {
    let project = applied_from_a_branch();
    forget_the_branch(&project);
    commit_an_edit(&project, 2090);
    project.run(APPLY).exits(1).says("does not include the commit last applied").never_says("start  ");
    project.ok("sim set cp-1 stopped");
    project.ok("sim set cp-2 stopped");
    project.run(APPLY).exits(1).says("does not include the commit last applied").never_says("start  ");
}

#[test]
fn a_squash_or_a_rebase_of_what_was_applied_is_accepted_whatever_its_date() {
    for rewrite in ["git merge -q --squash change; git commit -qm squashed", "git cherry-pick change"] {
        let project = applied_from_a_branch();
        git(&project, &format!("git checkout -q main; echo >README; git add README; git commit -qm other; {rewrite}"));
        forget_the_branch(&project);
        commit_an_edit(&project, 2001);
        project.apply().never_says("last applied");
    }
}

#[test]
fn a_shallow_clone_and_a_folder_outside_git_get_a_warning() {
    let project = applied_from_a_branch();
    project.commit();
    commit_an_edit(&project, 2090);
    git(&project, r#"git clone -q --depth 1 "file://$PWD" shallow; rm -rf .git; mv shallow/.git .; rm -r shallow"#);
    project.apply().says("is not known to include");

    git(&project, "rm -rf .git");
    project.remove("w-9");
    project.apply().says("this folder is not in git");
}
