//! Bootstrap tokens, by which a kubelet asks for its first certificate.

use clusterplan_engine::types::failure::Failure;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::{Kubernetes, failure, has_code};
use crate::local::random;

/// Long enough for a slow host to pull its images first.
const LIFETIME: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);

/// It has no `Debug`, so that it cannot reach a log.
pub struct BootstrapToken {
    id: String,
    secret: String,
}

impl BootstrapToken {
    pub fn text(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    fn name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }
}

impl Kubernetes {
    pub async fn create_bootstrap_token(&self) -> Result<BootstrapToken, Failure> {
        let token = BootstrapToken { id: random(3)?, secret: random(8)? };
        let data = [
            ("token-id", token.id.clone()),
            ("token-secret", token.secret.clone()),
            ("expiration", format!("{:.0}", jiff::Timestamp::now() + LIFETIME)),
            ("usage-bootstrap-authentication", "true".into()),
            ("auth-extra-groups", "system:bootstrappers:kubeadm:default-node-token".into()),
        ];
        let secret = Secret {
            metadata: ObjectMeta { name: Some(token.name()), ..ObjectMeta::default() },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(data.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
            ..Secret::default()
        };
        match Api::namespaced(self.client.clone(), "kube-system").create(&PostParams::default(), &secret).await {
            // A request that is sent again finds what its first attempt made.
            Err(error) if !has_code(&error, 409) => Err(failure("create a token to join with")(error)),
            _ => Ok(token),
        }
    }

    pub async fn delete_bootstrap_token(&self, token: &BootstrapToken) -> Result<(), Failure> {
        self.delete_system_secret(&token.name()).await
    }
}
