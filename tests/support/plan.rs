//! Questions about a plan in JSON.

use serde_json::Value;

pub struct Plan(pub Value);

impl Plan {
    fn operations(&self) -> impl Iterator<Item = &Value> {
        self.0["operations"].as_array().unwrap().iter()
    }

    pub fn ids(&self) -> Vec<&str> {
        self.operations().map(|operation| operation["id"].as_str().unwrap()).collect()
    }

    /// Sorted, and with the operations that change who is in the cluster.
    pub fn disruptive(&self) -> Vec<&str> {
        let counts = |operation: &&Value| {
            operation["disruption"] != "none"
                || ["init", "join", "remove", "delete-node", "start"]
                    .iter()
                    .any(|kind| operation["kind"].as_str().unwrap().starts_with(kind))
        };
        let mut ids: Vec<_> =
            self.operations().filter(counts).map(|operation| operation["id"].as_str().unwrap()).collect();
        ids.sort_unstable();
        ids
    }

    /// Whether `later` waits for `earlier`, directly or not.
    pub fn orders(&self, earlier: &str, later: &str) -> bool {
        let step = self
            .operations()
            .find(|operation| operation["id"] == later)
            .unwrap_or_else(|| panic!("no {later} in {:?}", self.ids()));
        step["after"].as_array().unwrap().iter().any(|id| id == earlier || self.orders(earlier, id.as_str().unwrap()))
    }

    pub fn blocked(&self) -> Vec<&str> {
        self.0["blocked"]
            .as_array()
            .unwrap()
            .iter()
            .map(|blocked| blocked["node"].as_str().unwrap_or("the cluster"))
            .collect()
    }
}
