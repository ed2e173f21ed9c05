//! Ctrl-C, and its like from a service manager.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::Error;

/// Ctrl-C, and a supervisor's request to stop.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> Result<Self, Error> {
        let listen = |kind| signal(kind).map_err(|error| Error::local(format!("cannot listen for Ctrl-C: {error}")));
        Ok(Signals([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [keyboard, supervisor] = &mut self.0;
        tokio::select! { _ = keyboard.recv() => (), _ = supervisor.recv() => () }
    }
}
