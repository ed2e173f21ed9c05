//! Rotating the servers' token.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::ServerPart;
use http_body_util::Full;

use crate::distro::k3s::distribution::K3s;
use crate::distro::k3s::token::{password, storage_key};
use crate::live::linux::NodeSession;
use crate::live::linux::control_plane::{ControlPlane, Server};
use crate::transport::tunnel::{self, ClientIdentity, Protocol};

impl NodeSession<'_, K3s> {
    pub async fn rotate_token(&self) -> Result<(), Failure> {
        let secret = self.step.desired.cluster.token.as_ref().ok_or_else(|| Failure::new("the file has no token"))?;
        let new = self.driver.context.secrets.reveal(secret)?;
        self.run(self.script().then(r#"guard; touch "$ours/awaits-restart""#)).await?;
        if !self.is_in_use(&new).await? {
            // If they all stop before each has been given it, this lets them start again.
            for server in self.driver.control_plane.servers() {
                let script = self.driver.script(None, Duration::from_secs(3600)).set("token", &new);
                script.then(r#"hold_lease; put "$ours/next-token" 600 "$token""#).run(&server.link).await?;
            }
            self.rotate_in_cluster(&new).await?;
        }
        self.run(self.script().set("token", new).then(r#"guard; take_token "$token""#)).await.map(drop)
    }

    /// A server's files may lag behind the cluster, so etcd is asked.
    async fn is_in_use(&self, token: &str) -> Result<bool, Failure> {
        let (_, server) = self.driver.control_plane.members().await?;
        match &server.etcd {
            Some(etcd) => etcd.has_key(&storage_key(token)).await,
            None => Ok(password(&self.driver.tokens_of(&server)?.server) == password(token)),
        }
    }

    /// Only a server that knows the present token can replace it.
    async fn rotate_in_cluster(&self, new: &str) -> Result<(), Failure> {
        let mut failure = Failure::new("no running server knows the cluster's present token");
        let mut servers = self.driver.control_plane.servers();
        servers.retain(|server| server.keys.only != Some(ServerPart::ControlPlane));
        for server in servers {
            let present = self.driver.tokens_of(&server)?.server;
            if self.is_in_use(&present).await? {
                match request_rotation(&self.driver.control_plane, &server, &present, new).await {
                    Ok(()) => return Ok(()),
                    Err(cause) => failure = Failure::new(format!("{} did not rotate the token: {cause}", server.name)),
                }
            }
        }
        Err(failure)
    }
}

/// What `k3s token rotate` sends. That command takes the new token only as an argument, which any user could read.
async fn request_rotation(
    control_plane: &ControlPlane,
    server: &Server,
    present: &str,
    new: &str,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let nobody = ClientIdentity { certificate: Vec::new(), key: Vec::new(), ..server.keys.admin.clone() };
    let login = BASE64_STANDARD.encode(format!("server:{}", password(present)));
    let request = http::Request::put(format!("{}/v1-k3s/token", ControlPlane::URL))
        .header("authorization", format!("Basic {login}"))
        .body(Full::from(serde_json::json!({ "newToken": new }).to_string()))?;
    let client = tunnel::client(control_plane.route_to_api(&server.link, &server.keys), &nobody, Protocol::Http1)?;
    match tokio::time::timeout(Duration::from_secs(60), client.request(request)).await??.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("it answers {status}").into()),
    }
}
