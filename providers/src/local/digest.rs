//! The SHA-256 of files.

use std::io::Read;
use std::path::Path;

use ring::digest;

pub async fn digest_of(path: &Path) -> std::io::Result<String> {
    let file = super::open(path)?;
    let hash = move || sha256(file);
    tokio::task::spawn_blocking(hash).await?
}

/// In hexadecimal.
pub fn sha256(mut source: impl Read) -> std::io::Result<String> {
    let (mut context, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; 1 << 20]);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(hex::encode(context.finish())),
            length => context.update(&buffer[..length]),
        }
    }
}
