//! Checking the API's certificate: by its fingerprint, by a CA, or by those that the system trusts.

use std::fmt;
use std::sync::Arc;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::machine::ProviderAccess;
use reqwest::{Certificate, ClientBuilder};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

use crate::transport::tunnel::cryptography;

/// A certificate's SHA-256.
#[derive(Debug, PartialEq)]
pub struct Fingerprint(Vec<u8>);

impl Fingerprint {
    pub fn parse(text: &str) -> Option<Self> {
        hex::decode(text.trim().replace(':', "")).ok().filter(|bytes| bytes.len() == 32).map(Fingerprint)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"))
    }
}

#[derive(Debug)]
struct Pinned {
    fingerprint: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let found = Fingerprint(ring::digest::digest(&ring::digest::SHA256, certificate).as_ref().to_vec());
        match found == self.fingerprint {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(Error::General(format!("its certificate has the fingerprint {found}"))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub fn client(access: &ProviderAccess) -> Result<ClientBuilder, Failure> {
    drop(cryptography().install_default());
    let client = reqwest::Client::builder();
    if let Some(text) = access.values.get("fingerprint") {
        let fingerprint = Fingerprint::parse(text)
            .ok_or_else(|| ErrorCode::InvalidInput.because("`proxmox.fingerprint` is not valid"))?;
        let pinned = Pinned { fingerprint, algorithms: cryptography().signature_verification_algorithms };
        let config = rustls::ClientConfig::builder_with_provider(Arc::new(cryptography()))
            .with_safe_default_protocol_versions()
            .map_err(Failure::new)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(pinned));
        return Ok(client.tls_backend_preconfigured(config.with_no_client_auth()));
    }
    match access.values.get("ca").map(|text| Certificate::from_pem_bundle(text.as_bytes())) {
        None => Ok(client),
        Some(Ok(authorities)) if !authorities.is_empty() => Ok(client.tls_certs_only(authorities)),
        Some(_) => Err(ErrorCode::InvalidInput
            .because("`proxmox.ca` holds no certificate in PEM; copy /etc/pve/pve-root-ca.pem from a Proxmox node")),
    }
}
