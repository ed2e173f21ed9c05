//! Scenarios that once failed, and that few seeds give.

use super::apply::Flags;
use super::faults::{Fault, Mishap};
use super::scenario::Scenario;

#[test]
fn a_server_that_was_started_is_not_rebooted_while_the_quorum_rests_on_it() {
    let second_server_stops = (0, Fault::Mishap(Mishap::ServiceStops { host: 1 }));
    let health_check_is_lost = (1, Fault::LostRequest);
    for faults in [vec![second_server_stops.clone()], vec![second_server_stops, health_check_is_lost]] {
        let scenario = Scenario {
            servers: 3,
            agents: 0,
            max_unavailable: 1,
            is_new: false,
            edits: Vec::new(),
            flags: Flags { reboot: true, script: false, parallelism: 32 },
            slowest_start: 10,
            timing: 0,
            mishaps_before: vec![Mishap::ServiceStops { host: 0 }],
            faults,
            rival: None,
        };
        let played = scenario.play();
        assert_eq!(played.verdict, Ok(()), "{}", played.trace.join("\n"));
    }
}
