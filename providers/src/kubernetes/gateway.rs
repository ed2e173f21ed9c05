//! Lets a program on this machine use our own connection to the API, without our credentials.
//!
//! It listens on loopback, and passes on only requests whose path begins with a random word.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::masking::remember;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::failover::Servers;
use crate::util::ClusterLock;

#[derive(Clone)]
pub struct Gateway {
    pub servers: Arc<dyn Servers>,
    pub lock: Arc<dyn ClusterLock>,
}

/// It listens until this is dropped.
pub struct OpenGateway {
    /// A secret, so it goes in no argument.
    pub url: String,
    _task: AbortOnDropHandle<()>,
}

impl Gateway {
    pub async fn open(&self) -> Result<OpenGateway, Failure> {
        let cannot = |error| Failure::local(format!("cannot listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot)?;
        let (word, gateway) = (crate::local::random(24)?, self.clone());
        let url = format!("http://{}/{word}", listener.local_addr().map_err(cannot)?);
        remember(&word);
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (gateway, prefix) = (gateway.clone(), format!("/{word}/"));
                let service =
                    hyper::service::service_fn(move |request| gateway.clone().answer(prefix.clone(), request));
                connections
                    .spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        };
        Ok(OpenGateway { url, _task: AbortOnDropHandle::new(tokio::spawn(serve)) })
    }

    async fn answer(
        self,
        prefix: String,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Incoming, Full<Bytes>>>, Infallible> {
        let target =
            request.uri().path_and_query().and_then(|target| target.as_str().strip_prefix(&prefix)).map(str::to_owned);
        let outcome = match target {
            Some(target) => {
                self.pass_on(&target, request).await.map_err(|failure| (StatusCode::BAD_GATEWAY, failure.cause))
            }
            None => Err((StatusCode::FORBIDDEN, String::new())),
        };
        Ok(outcome.map_or_else(
            |(status, cause)| {
                let mut response = Response::new(Either::Right(Full::from(cause)));
                *response.status_mut() = status;
                response
            },
            |response| response.map(Either::Left),
        ))
    }

    /// The reply is streamed, since it may be a watch. A request that may have arrived is not sent again.
    async fn pass_on(&self, target: &str, request: Request<Incoming>) -> Result<Response<Incoming>, Failure> {
        let (mut head, body) = request.into_parts();
        head.uri = format!("{}/{target}", self.servers.url()).parse().map_err(Failure::new)?;
        head.headers.remove(http::header::HOST);
        let request = Request::from_parts(head, Full::new(body.collect().await.map_err(Failure::new)?.to_bytes()));
        if request.method() != http::Method::GET {
            self.lock.ensure().await?;
        }
        for (number, client) in self.servers.clients() {
            match client.request(request.clone()).await {
                Err(error) if error.is_connect() => self.servers.demote(number),
                outcome => return outcome.map_err(|error| crate::util::explain(&error).into()),
            }
        }
        Err("no server answers".into())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::linux::Lease;
    use crate::transport::tunnel::HttpClient;

    struct NoServers;

    impl Servers for NoServers {
        fn url(&self) -> &'static str {
            "https://kubernetes"
        }

        fn clients(&self) -> Vec<(usize, HttpClient)> {
            Vec::new()
        }

        fn demote(&self, _: usize) {}
    }

    #[tokio::test]
    async fn only_who_knows_the_url_is_passed_on() {
        let open = Gateway { servers: Arc::new(NoServers), lock: Arc::new(Lease::default()) }.open().await.unwrap();
        let (address, word) = open.url.trim_start_matches("http://").split_once('/').unwrap();
        for (path, status) in
            [(format!("/{word}/api"), "502"), ("/api".into(), "403"), (format!("/{word}0/api"), "403")]
        {
            let (mut stream, mut reply) = (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
            stream.read_to_string(&mut reply).await.unwrap();
            assert_eq!(reply.split(' ').nth(1), Some(status), "{path}");
        }
    }
}
