//! One open connection, and the check of the host's key that opens it.

use std::sync::{Arc, Mutex};

use russh::client::{self, Handle};
use russh::keys::PublicKeyOrCertificate;
use tokio::time::Instant;

use super::error::SshError;
use super::host_keys::{KnownKeys, Verdict};

pub type Session = Handle<Verifier>;

#[derive(Default)]
pub enum Attempt {
    #[default]
    None,
    Open(Arc<Session>),
    Failed(SshError, Instant),
}

pub struct Verifier {
    pub known: KnownKeys,
    pub name: String,
    pub accepts_unknown: bool,
    pub verdict: Arc<Mutex<Option<Verdict>>>,
}

impl client::Handler for Verifier {
    type Error = russh::Error;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        let verdict = self.known.judge(offered, &self.name);
        let accepts =
            matches!(verdict, Verdict::Trusted) || (self.accepts_unknown && matches!(verdict, Verdict::Unknown(_)));
        *crate::util::lock(&self.verdict) = Some(verdict);
        Ok(accepts)
    }
}
