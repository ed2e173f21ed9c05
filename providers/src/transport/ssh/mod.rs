//! SSH as OpenSSH has it configured, with one connection to each host.

mod client;
mod connect;
mod error;
mod host_keys;
mod login;
mod lookup;
mod root_shell;
mod session;
mod settings;

pub use self::client::{Link, Ssh, Stream};
pub use self::root_shell::Input;
pub use self::settings::{Guest, GuestKey, HostKeyRule};
