//! What a real cluster needs of the operator's machine.

use std::path::PathBuf;
use std::sync::Arc;

use crate::local::{Folder, Prompter, Secrets};
use crate::machine::Registry;

pub struct LocalEnvironment {
    pub secrets: Arc<Secrets>,
    pub providers: Registry,
    pub folder: Folder,
    /// A folder for downloads.
    pub cache: PathBuf,
    /// A folder for the snapshots that no server can keep.
    pub snapshots: PathBuf,
    pub prompter: Arc<dyn Prompter>,
}
