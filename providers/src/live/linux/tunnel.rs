//! Carries a local port's connections to the API, over SSH.

use async_trait::async_trait;
use clusterplan_engine::types::failure::Failure;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::TcpListener;

use super::control_plane::ControlPlane;
use crate::live::driver::Tunnel;

#[async_trait]
impl Tunnel for ControlPlane {
    async fn serve(&self, listener: &TcpListener, complain: &(dyn Fn(Failure) + Sync)) -> std::io::Error {
        let mut relays = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((client, _)) => relays.push(self.relay(client)),
                    Err(error) => return error,
                },
                Some(relayed) = relays.next() => relayed.unwrap_or_else(complain),
            }
        }
    }
}

impl ControlPlane {
    /// Goes through the first server that takes the connection.
    async fn relay(&self, mut client: tokio::net::TcpStream) -> Result<(), Failure> {
        let mut failure = Failure::new("no server is known");
        for server in self.api_servers() {
            let listener = server.keys.listener;
            match server.link.forward(&listener.ip().to_string(), listener.port()).await {
                // Either side may hang up at any time, and that is no fault.
                Ok(mut api) => return tokio::io::copy_bidirectional(&mut client, &mut api).await.map(drop).or(Ok(())),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }
}
