//! The simulator's half of docs/tutorial.md runs as it is written.

use crate::support::Project;
use crate::support::tutorial::Tutorial;

#[test]
fn the_half_in_the_simulator_runs_as_written() {
    let tutorial = Tutorial::section("In the simulator", &[]);
    let script = format!("PATH=$(dirname \"$CLUSTERPLAN\"):$PATH\n{}", tutorial.script());
    tutorial.check(Project::new("").shell(&script));
}
