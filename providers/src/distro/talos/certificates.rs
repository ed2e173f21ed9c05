//! talosctl dates its certificates from this machine's present second, and a node whose clock is behind refuses them.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::types::stacks::manifest;
use p256::pkcs8::EncodePrivateKey;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use serde_json::Value;
use x509_parser::pem::{Pem, parse_x509_pem};

/// Enough for a clock that is set to another time zone's hour.
const BACKDATED_BY: Duration = Duration::from_secs(25 * 3600);

fn pem(encoded: &Value) -> Option<Pem> {
    parse_x509_pem(&BASE64_STANDARD.decode(encoded.as_str()?).ok()?).ok().map(|(_, pem)| pem)
}

/// The key of a table with `crt` and `key`, and an earlier certificate's parameters.
fn parts(pair: &Value) -> Option<(CertificateParams, KeyPair)> {
    let (key, certificate) = (pem(&pair["key"])?, pem(&pair["crt"])?);
    let key = match key.label.starts_with("EC") {
        true => p256::SecretKey::from_sec1_der(&key.contents).ok()?.to_pkcs8_der().ok()?.as_bytes().to_vec(),
        false => key.contents,
    };
    let certificate = certificate.parse_x509().ok()?;
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    if let Some(name) = certificate.subject().iter_organization().next() {
        // As Go encodes it, because an issuer is found by the bytes of its name.
        let name = DnValue::PrintableString(name.as_str().ok()?.try_into().ok()?);
        parameters.distinguished_name.push(DnType::OrganizationName, name);
    }
    parameters.not_before = certificate.validity().not_before.to_datetime() - BACKDATED_BY;
    parameters.not_after = certificate.validity().not_after.to_datetime();
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    if certificate.is_ca() {
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
        parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    }
    Some((parameters, KeyPair::try_from(key).ok()?))
}

fn with_certificate(text: &str, pair: &Value, certificate: &rcgen::Certificate) -> Option<String> {
    Some(text.replace(pair["crt"].as_str()?, &BASE64_STANDARD.encode(certificate.pem())))
}

/// Only for a bundle that no machine has yet: its certificates are the cluster's identity.
pub fn backdated_bundle(text: &str) -> Option<String> {
    let bundle = manifest::documents(text).ok()?.pop()?;
    let mut authorities = bundle["certs"].as_object()?.values().filter(|pair| pair["crt"].is_string());
    authorities.try_fold(text.to_owned(), |text, pair| {
        let (parameters, key) = parts(pair)?;
        with_certificate(&text, pair, &parameters.self_signed(&key).ok()?)
    })
}

/// Absent if the bundle's authority has a kind of key that talosctl does not make.
pub fn backdated_talosconfig(text: &str, bundle: &str) -> Option<String> {
    let (config, bundle) = (manifest::documents(text).ok()?.pop()?, manifest::documents(bundle).ok()?.pop()?);
    let pair = config["contexts"].as_object()?.values().next()?;
    let ((parameters, key), (authority, its_key)) = (parts(pair)?, parts(&bundle["certs"]["os"])?);
    with_certificate(text, pair, &parameters.signed_by(&key, &Issuer::new(authority, its_key)).ok()?)
}
