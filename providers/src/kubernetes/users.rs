//! Credentials that expire, signed by the cluster.

use std::time::Duration;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::{Api, DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;

use super::{Kubernetes, failure};

pub struct User {
    pub name: String,
    pub group: Option<String>,
    pub lifetime: Duration,
}

/// The key, and the request to sign it.
fn make_request(user: &User) -> Result<(String, String), rcgen::Error> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    user.group.iter().for_each(|group| parameters.distinguished_name.push(DnType::OrganizationName, group.as_str()));
    parameters.distinguished_name.push(DnType::CommonName, user.name.as_str());
    let key = KeyPair::generate()?;
    Ok((key.serialize_pem(), parameters.serialize_request(&key)?.pem()?))
}

impl Kubernetes {
    /// The certificate and its key, which never leaves this machine.
    pub async fn issue(&self, user: &User) -> Result<(Vec<u8>, Vec<u8>), Failure> {
        let (key, request) = make_request(user).map_err(|error| Failure::new(format!("cannot make a key: {error}")))?;
        let request = CertificateSigningRequest {
            metadata: ObjectMeta { generate_name: Some("clusterplan-user-".into()), ..ObjectMeta::default() },
            spec: CertificateSigningRequestSpec {
                request: ByteString(request.into()),
                signer_name: "kubernetes.io/kube-apiserver-client".into(),
                expiration_seconds: user.lifetime.as_secs().try_into().ok(),
                usages: Some(vec!["client auth".into()]),
                ..CertificateSigningRequestSpec::default()
            },
            status: None,
        };
        let (api, failed) = (Api::all(self.client.clone()), failure("have the certificate signed"));
        let name =
            api.create(&PostParams::default(), &request).await.map_err(&failed)?.metadata.name.unwrap_or_default();
        let approval =
            json!({ "status": { "conditions": [{ "type": "Approved", "status": "True", "reason": "Clusterplan" }] } });
        api.patch_approval(&name, &PatchParams::default(), &Patch::Merge(approval)).await.map_err(&failed)?;
        for _ in 0..300 {
            if let Some(certificate) =
                api.get(&name).await.map_err(&failed)?.status.and_then(|status| status.certificate)
            {
                drop(api.delete(&name, &DeleteParams::default()).await);
                return Ok((certificate.0, key.into()));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Err(ErrorCode::TimedOut
            .because(format!("the controller manager did not sign the request {name} within a minute")))
    }
}
