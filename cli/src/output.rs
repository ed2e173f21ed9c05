//! Results, which go to standard output.

use std::io::{ErrorKind, Write};

use crate::error::Error;

/// Colours are dropped where they are not wanted.
pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = std::io::stdout().lock();
    // Through a buffer, or each stretch between two colours would be a write of its own.
    let mut shown = anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&stdout));
    let written = shown.write_all(text.as_bytes()).and_then(|()| stdout.write_all(&shown.into_inner()));
    written.and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::local(format!("cannot write the output: {error}")),
    })
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    print(&(serde_json::to_string_pretty(value).map_err(Error::local)? + "\n"))
}
