//! The log of `-v` and `-vv`, which goes to standard error.

use std::io;

use clusterplan_engine::types::words::printable;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::terminal;

pub fn start(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Only our own events: those of the libraries can hold what was sent.
    let ours = Targets::new().with_target("clusterplan", level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Masked);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Each write is one whole event, so no credential is split between two.
struct Masked;

impl io::Write for Masked {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        terminal::tell(&printable(String::from_utf8_lossy(event).trim_end()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
