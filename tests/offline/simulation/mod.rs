//! Applies that race with failures and with each other, under a paused clock. A seed decides everything.
//!
//! The pipeline, planner, checker, executor and gate are the product's. Hosts, the network and the lock's protocol
//! are models. `SIMULATION_SEEDS=FIRST-LAST` chooses other seeds than the usual ones.

mod apply;
mod client;
mod cluster_file;
mod faults;
mod invariants;
mod known_races;
mod lock;
mod operations;
mod remedies;
mod scenario;
mod world;

use std::ops::RangeInclusive;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestError, TestRunner};

use self::scenario::scenarios;

fn seeds() -> RangeInclusive<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return 1..=200 };
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    let seeds = first.parse().unwrap()..=last.parse().unwrap();
    assert!(!seeds.is_empty(), "SIMULATION_SEEDS names no seed");
    seeds
}

fn runner(seed: u64) -> TestRunner {
    TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: 500,
        ..crate::harness::seeded(1)
    })
}

#[test]
fn every_seed_keeps_the_invariants_and_converges() {
    for seed in seeds() {
        let mut runner = runner(seed);
        let drawn = scenarios().new_tree(&mut runner).unwrap();
        match runner.run_one(drawn, |scenario| scenario.play().verdict.map_err(TestCaseError::fail)) {
            Ok(_) => {}
            Err(TestError::Fail(cause, shrunk)) => {
                let trace = shrunk.play().trace.join("\n");
                panic!("{trace}\n\nSIMULATION_SEEDS={seed} fails: {cause}\nShrunk: {shrunk:?}");
            }
            Err(error) => panic!("SIMULATION_SEEDS={seed}: {error}"),
        }
    }
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    for seed in 1..=10 {
        let trace = || scenarios().new_tree(&mut runner(seed)).unwrap().current().play().trace;
        assert_eq!(trace(), trace(), "seed {seed}");
    }
}
