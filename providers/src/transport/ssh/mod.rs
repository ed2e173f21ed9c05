//! SSH as OpenSSH has it configured, with one connection to each host.

mod client;
mod connect;
mod error;
mod host_keys;
mod known_hosts;
mod login;
mod lookup;
mod route;
mod session;
mod settings;
mod shell;

pub use self::client::{Link, Ssh, Stream};
pub use self::route::{Guest, GuestKey, HostKeyRule};
pub use self::shell::Input;
