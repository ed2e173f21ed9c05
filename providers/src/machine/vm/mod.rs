//! What the providers of VMs that boot a cloud image share: their common settings, our mark, and the first boot's data.
//!
//! A provider makes a VM in this order, so that a run that is killed at any point can be resumed:
//!
//! 1. It defines the VM with a [`Mark`] at [`Stage::Begun`], in one step, before any disk exists.
//! 2. It makes the disks and the [`Seed`], notes them with the host key at [`Stage::Made`], and starts the VM.
//! 3. Once the machine has answered, `Provider::confirm` notes [`Stage::Answered`].
//!
//! A VM that is found at `Begun` holds nothing, so it is deleted and made anew.

mod address;
mod iso;
mod mark;
mod seed;
mod settings;

pub use self::mark::{Mark, Stage};
pub use self::seed::{Seed, SeedOptions};
pub use self::settings::{SEED, SYSTEM_DISK, Settings, Size, Written, algorithm_of, read_settings};
