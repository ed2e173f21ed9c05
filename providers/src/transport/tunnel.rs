//! HTTPS with a client certificate, over connections of our own or that a host makes for us.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::Uri;
use http_body_util::Full;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::ssh::Link;

pub type HttpClient = Client<Connector, Full<Bytes>>;
type Error = Box<dyn std::error::Error + Send + Sync>;

/// In PEM. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct ClientIdentity {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Clone)]
pub enum Route {
    /// To the URL's host, as the linked host sees it.
    Through(Arc<Link>),
    /// To this address as the linked host sees it. The certificate must hold this name.
    ThroughTo(Arc<Link>, SocketAddr, &'static str),
    /// To this address, whose certificate holds the URL's host.
    Direct(SocketAddr),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but SSH needs it anyway and it builds everywhere")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn client(route: Route, identity: &ClientIdentity, protocol: Protocol) -> Result<HttpClient, Error> {
    let mut roots = rustls::RootCertStore::empty();
    for authority in CertificateDer::pem_slice_iter(&identity.authority) {
        roots.add(authority?)?;
    }
    let chain = CertificateDer::pem_slice_iter(&identity.certificate).collect::<Result<_, _>>()?;
    let trusting = rustls::ClientConfig::builder_with_provider(Arc::new(cryptography()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match identity.key.is_empty() {
        true => trusting.with_no_client_auth(),
        false => trusting.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(&identity.key)?)?,
    };
    config.alpn_protocols = vec![if protocol == Protocol::Http2 { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
    let connector = Connector { route, tls: Arc::new(config).into() };
    Ok(Client::builder(TokioExecutor::new()).http2_only(protocol == Protocol::Http2).build(connector))
}

#[derive(Clone)]
pub struct Connector {
    route: Route,
    tls: TlsConnector,
}

impl tower::Service<Uri> for Connector {
    type Response = Stream;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Stream, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Connector { route, tls } = self.clone();
        Box::pin(async move {
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            let name = if let Route::ThroughTo(_, _, name) = route { name } else { host };
            let channel = match route {
                Route::Through(link) => Either::Left(link.forward(host, uri.port_u16().unwrap_or(443)).await?),
                Route::ThroughTo(link, address, _) => {
                    Either::Left(link.forward(&address.ip().to_string(), address.port()).await?)
                }
                Route::Direct(address) => {
                    let stream = TcpStream::connect(address).await?;
                    stream.set_nodelay(true)?;
                    Either::Right(stream)
                }
            };
            Ok(Stream(TokioIo::new(tls.connect(ServerName::try_from(name.to_owned())?, channel).await?)))
        })
    }
}

/// Exists only to implement hyper's `Connection`.
pub struct Stream(TokioIo<TlsStream<Either<super::ssh::Stream, TcpStream>>>);

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, buffer)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
