//! What the cluster file needs of the machine providers.

use super::distribution::SettingError;
use crate::types::machine::{MachineSettings, MachineSpec};
use crate::types::names::ProviderName;

/// The half of the machine providers that needs no machine.
pub trait Providers {
    /// The JSON Schema of a provider's settings. Absent if it cannot be asked.
    fn schema(&self, provider: &ProviderName) -> Option<serde_json::Value>;

    /// Is given settings that fit the schema.
    fn machine_spec(
        &self,
        provider: &ProviderName,
        settings: MachineSettings,
        context: ProviderContext,
    ) -> Result<MachineSpec, Vec<SettingError>>;
}

/// What a provider may base its defaults on.
#[derive(Clone, Copy, Debug)]
pub struct ProviderContext {
    /// The cluster also has machines that this provider does not make.
    pub is_mixed: bool,
    pub on_tailnet: bool,
}
