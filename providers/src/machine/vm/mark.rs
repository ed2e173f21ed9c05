//! What we note on a VM. It alone makes the VM ours.

use std::collections::BTreeMap;
use std::net::IpAddr;

use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::{MachineSettings, State};
use clusterplan_engine::types::names::ClusterName;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::settings::Settings;
use crate::machine::provider::Listed;
use crate::transport::ssh::{Guest, HostKeyRule};

const FORMAT: u64 = 1;
/// The account that the seed makes.
pub(super) const USER: &str = "clusterplan";

/// It holds no secret. It is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub format: u64,
    pub cluster: String,
    pub name: String,
    /// A UUID, which the provider also makes the VM's own. A copy of the VM has the mark, but another UUID.
    pub id: String,
    pub stage: Stage,
    /// The settings that the VM was last given.
    pub settings: MachineSettings,
    /// The volumes that we made, or are about to, by the disks' names. Only these are ever deleted.
    pub disks: BTreeMap<String, String>,
    /// The public half. Absent until the seed is made, and on a machine without SSH.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Its disks may be missing or partial, because it is being made or being deleted.
    Begun,
    /// It has all that it needs to boot.
    Made,
    Answered,
}

impl Mark {
    pub fn new(cluster: &ClusterName, name: &str, settings: &MachineSettings) -> Result<Self, Failure> {
        let random = crate::local::random(15)?;
        let part = |from: usize, to: usize| &random[from..to];
        Ok(Mark {
            format: FORMAT,
            cluster: cluster.to_string(),
            name: name.to_owned(),
            id: format!("{}-{}-4{}-8{}-{}", part(0, 8), part(8, 12), part(12, 15), part(15, 18), part(18, 30)),
            stage: Stage::Begun,
            settings: settings.clone(),
            disks: BTreeMap::new(),
            host_key: None,
        })
    }

    /// One line of JSON.
    pub fn text(&self) -> String {
        json!(self).to_string()
    }

    /// Absent unless `text` marks the VM with this name and UUID as the cluster's. A mark of ours that cannot be read is an error.
    pub fn read(text: &str, cluster: &ClusterName, name: &str, uuid: &str) -> Result<Option<Self>, Failure> {
        let noted: Value = serde_json::from_str(text).unwrap_or_default();
        let is_same = noted["id"].as_str().is_some_and(|id| id.eq_ignore_ascii_case(uuid));
        if noted["cluster"] != cluster.as_str() || !is_same {
            return Ok(None);
        }
        if noted["format"].as_u64().is_some_and(|format| format > FORMAT) {
            return Err(Failure::new(format!("a newer clusterplan has marked the VM {name}; upgrade this one")));
        }
        let mark: Mark = serde_json::from_value(noted)
            .map_err(|error| Failure::new(format!("the mark on the VM {name} is damaged: {error}")))?;
        match mark.name == name {
            true => Ok(Some(mark)),
            // Taken for absent, it would be made a second time.
            false => {
                Err(Failure::new(format!("the VM {:?} has been renamed to {name:?}; give it its name back", mark.name)))
            }
        }
    }

    /// Locally administered, and as unique as the id.
    pub fn mac_address(&self) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, self.id.as_bytes());
        digest.as_ref()[..5].iter().fold("52".to_owned(), |text, byte| format!("{text}:{byte:02x}"))
    }

    pub fn static_address(&self) -> Option<IpAddr> {
        Some(Settings::of(&self.settings).ok()?.address?.addr().into())
    }

    /// `leased` is the address that DHCP gave it. `through` is the host from which that is reached, if not this one.
    pub(crate) fn listed(&self, is_running: bool, leased: Option<IpAddr>, through: Option<Destination>) -> Listed {
        let address = self.static_address().or(leased).filter(|_| is_running && self.stage != Stage::Begun);
        let login = address.zip(self.host_key.clone()).map(|(address, key)| {
            let destination = Destination { host: address.into(), user: USER.parse().ok(), port: Some(22) };
            (destination, Guest { through, key: None, host_key: HostKeyRule::Pinned(key) })
        });
        Listed {
            name: self.name.clone(),
            id: Some(self.id.clone()),
            state: match self.stage {
                Stage::Begun | Stage::Made => State::Unfinished,
                Stage::Answered if is_running => State::Running,
                Stage::Answered => State::Stopped,
            },
            settings: self.settings.clone(),
            login,
            api_port: None,
            address,
            disks: self.disks.values().map(|disk| clusterplan_engine::types::words::printable(disk)).collect(),
            hidden_by: None,
            detail: Default::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../../fixtures/formats/vm/mark.json");
    const ID: &str = "3f0c9a52-7be1-4d06-8a41-5c2e90d7b1aa";

    fn read(text: &str, cluster: &str, name: &str, uuid: &str) -> Result<Option<Mark>, Failure> {
        Mark::read(text, &cluster.parse().unwrap(), name, uuid)
    }

    #[test]
    fn a_stored_mark_opens_whole_and_gives_a_login_with_its_host_key() {
        let mark = read(SAMPLE, "shop", "shop-w-1", ID).unwrap().unwrap();
        assert_eq!(json!(mark), serde_json::from_str::<Value>(SAMPLE).unwrap());
        let (destination, guest) = mark.listed(true, None, None).login.unwrap();
        assert_eq!(destination.key().as_str(), "192.0.2.21");
        assert!(guest.host_key == HostKeyRule::Pinned(mark.host_key.clone().unwrap()));
        assert_eq!(mark.listed(false, None, None).state, State::Stopped);
        assert_eq!(Mark { stage: Stage::Made, ..mark }.listed(false, None, None).state, State::Unfinished);
    }

    #[test]
    fn a_copy_and_another_clusters_vm_are_not_ours_and_one_that_we_cannot_read_is_not_absent() {
        assert_eq!(read(SAMPLE, "shop", "shop-w-1", &ID.replace('3', "4")), Ok(None));
        assert_eq!(read(SAMPLE, "blog", "shop-w-1", ID), Ok(None));
        assert_eq!(read("Bob's VM", "shop", "shop-w-1", ID), Ok(None));
        assert!(read(SAMPLE, "shop", "renamed", ID).unwrap_err().cause.contains("renamed"));
        let newer = SAMPLE.replace("\"format\": 1", "\"format\": 2");
        assert!(read(&newer, "shop", "shop-w-1", ID).unwrap_err().cause.contains("newer"));
    }
}
