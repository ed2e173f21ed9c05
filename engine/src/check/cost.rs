//! What a safe plan takes out of service.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The control plane at its weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Margin {
    pub servers_up: usize,
    pub servers: usize,
    /// How many more could fail then. Negative if the API is down.
    pub spare: i64,
}

impl Margin {
    pub fn new(servers_up: usize, servers: usize) -> Self {
        Margin { servers_up, servers, spare: servers_up as i64 - (servers as i64 / 2 + 1) }
    }
}

/// What a safe plan costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Absent if no working server is disrupted.
    pub least_margin: Option<Margin>,
    pub restarts_only_api: bool,
    pub agents_out_at_once: usize,
}
