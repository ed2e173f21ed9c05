//! Random tokens and ids.

use std::io;

use clusterplan_engine::types::failure::Failure;

pub fn random_hex(bytes: usize) -> io::Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex::encode(random))
}

/// For a token or an id.
pub fn random(bytes: usize) -> Result<String, Failure> {
    random_hex(bytes).map_err(|error| Failure::new(format!("cannot make a token: {error}")))
}
