//! Checks a host's key against those on record, and records a new one.

use std::io::Write;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::error::SshError;
use super::settings::Settings;

#[derive(Clone, Default)]
pub struct KnownKeys {
    pub trusted: Vec<(PublicKey, PathBuf)>,
    pub authorities: Vec<PublicKey>,
    pub revoked: Vec<PublicKey>,
    /// The name that a host certificate must list.
    pub principal: String,
}

pub enum Verdict {
    Trusted,
    Unknown(Box<PublicKey>),
    Refused(SshError),
}

impl KnownKeys {
    pub fn trust(&mut self, key: PublicKey) {
        self.trusted.push((key, PathBuf::new()));
    }

    /// Asks first for the types that are on record, or a host known by another type would look changed.
    pub fn preferences(&self) -> russh::Preferred {
        let mut key = russh::Preferred::DEFAULT.key.into_owned();
        let is_recorded = |algorithm: &Algorithm| {
            self.trusted.iter().any(|(key, _)| {
                key.algorithm() == *algorithm || (key.algorithm().is_rsa() && algorithm.clone().is_rsa())
            })
        };
        key.sort_by_key(|algorithm| !is_recorded(algorithm));
        let certificates = if self.authorities.is_empty() { Vec::new() } else { key.clone() };
        russh::Preferred { key: key.into(), host_key_certificates: certificates.into(), ..russh::Preferred::DEFAULT }
    }

    pub fn judge(&self, offered: &PublicKeyOrCertificate, name: &str) -> Verdict {
        let (key, certificate) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(certificate) => (certificate.public_key(), Some(certificate)),
        };
        let signer = certificate.map(Certificate::signature_key);
        if self.revoked.iter().any(|revoked| revoked.key_data() == key || Some(revoked.key_data()) == signer) {
            return Verdict::Refused(SshError::refused(format!(
                "the host key of {name} is revoked in known_hosts; give the host a new key"
            )));
        }
        if certificate.is_some_and(|certificate| self.vouches_for(certificate))
            || self.trusted.iter().any(|(trusted, _)| trusted.key_data() == key)
        {
            return Verdict::Trusted;
        }
        match self.trusted.first() {
            None => Verdict::Unknown(Box::new(key.clone().into())),
            Some((_, file)) => Verdict::Refused(SshError::refused(format!(
                "the host key of {name} has changed, to {}; if the host was reinstalled, run `ssh-keygen -R '{name}'` on {}",
                key.fingerprint(HashAlg::Sha256),
                file.file_name().unwrap_or_default().display(),
            ))),
        }
    }

    fn vouches_for(&self, certificate: &Certificate) -> bool {
        let authorities: Vec<_> = self.authorities.iter().map(|key| key.fingerprint(HashAlg::Sha256)).collect();
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        certificate.validate_at(now, &authorities).is_ok()
            && certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && certificate.valid_principals().contains(&self.principal)
    }
}

pub fn record(key: &PublicKey, settings: &Settings) -> Result<(), SshError> {
    let Some(file) = settings.known_hosts.first() else { return Ok(()) };
    let append = || -> std::io::Result<()> {
        let mut name = settings.known_as.clone();
        if settings.hash_known_hosts {
            let salt = crate::local::random_hex(10)?;
            let hash =
                hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt.as_bytes()), name.as_bytes());
            name = format!("|1|{}|{}", BASE64_STANDARD.encode(salt), BASE64_STANDARD.encode(hash));
        }
        file.parent().map(std::fs::create_dir_all).transpose()?;
        let ends_mid_line = std::fs::read(file).is_ok_and(|bytes| bytes.last().is_some_and(|last| *last != b'\n'));
        let line = format!(
            "{}{name} {}\n",
            if ends_mid_line { "\n" } else { "" },
            key.to_openssh().map_err(std::io::Error::other)?
        );
        std::fs::File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())
    };
    append().map_err(|error| SshError::unreachable(format!("cannot add the host's key to {}: {error}", file.display())))
}
