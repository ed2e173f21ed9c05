//! A claimed BareMetalHost as a machine.

use clusterplan_engine::types::machine::{MachineDetail, State};
use clusterplan_engine::types::names::ClusterName;
use clusterplan_engine::types::words::printable;

use super::host::{ANSWERED, BareMetalHost};
use crate::machine::provider::Listed;

impl BareMetalHost {
    pub fn listed(&self, cluster: &ClusterName) -> Option<Listed> {
        let name = self.machine()?;
        let mut settings = self.claimed_with();
        settings.insert("host".into(), self.name().into());
        settings.extend(Some(self.image()).filter(|image| !image.is_empty()).map(|url| ("image".into(), url.into())));
        let state = match () {
            () if !self.is(cluster, name) => State::Foreign,
            () if self.image().is_empty() || self.annotation(ANSWERED).is_empty() => State::Unfinished,
            () if self.0["spec"]["online"] != true => State::Stopped,
            () => State::Running,
        };
        let id = Some(self.text("/metadata/uid").to_owned());
        Some(Listed {
            name: name.to_owned(),
            id,
            state,
            settings,
            login: None,
            api_port: None,
            disks: self.cleaned_disks(),
            hidden_by: None,
            detail: MachineDetail {
                hardware: Some(self.name().to_owned()),
                provider_state: Some(printable(self.state())),
                powered_on: self.0["status"]["poweredOn"].as_bool(),
                error: if self.has_given_up() { Some(self.how_to_retry()) } else { self.error() },
            },
            address: self.address(),
        })
    }
}
