//! Downloads, and other requests to web servers.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use http::{HeaderMap, Method};
use reqwest::redirect::Policy;
use url::Url;

use crate::local::digest::digest_of;

/// After a server's own error, which may pass.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

fn client() -> reqwest::ClientBuilder {
    drop(super::tunnel::cryptography().install_default());
    reqwest::Client::builder().connect_timeout(Duration::from_secs(20))
}

/// A request's body, with its length: S3 refuses an upload that names none.
pub struct Payload {
    body: reqwest::Body,
    length: u64,
}

impl Payload {
    pub fn text(text: String) -> Self {
        Payload { length: text.len() as u64, body: text.into() }
    }

    pub async fn file(path: &Path) -> std::io::Result<Self> {
        let file = tokio::fs::File::open(path).await?;
        Ok(Payload { length: file.metadata().await?.len(), body: file.into() })
    }
}

/// Returns the answer's text. The error leaves out the URL, which may be signed.
pub async fn send(method: Method, url: Url, payload: Payload, limit: Duration) -> Result<String, Failure> {
    let Payload { body, length } = payload;
    let exchange = async {
        // A redirect may turn the request into a GET, whose success would prove nothing.
        let client = client().timeout(limit).redirect(Policy::none()).build()?;
        let response =
            client.request(method, url).header(http::header::CONTENT_LENGTH, length).body(body).send().await?;
        Ok::<_, reqwest::Error>((response.status(), response.text().await?))
    };
    match exchange.await.map_err(failure)? {
        (status, text) if status.is_success() => Ok(text),
        (status, _) => Err(format!("the server answers {status}").into()),
    }
}

/// Writes the file whole or not at all. The error leaves out the URL, which may hold a password.
pub async fn download(url: Url, path: &Path, limit: u64) -> Result<(), Failure> {
    download_with(url, HeaderMap::new(), path, limit).await
}

/// The headers are secrets, so with any a redirect is followed only within the site.
pub async fn download_with(url: Url, headers: HeaderMap, path: &Path, limit: u64) -> Result<(), Failure> {
    let (site, is_private) = (url.origin(), headers.keys().any(|name| name != http::header::AUTHORIZATION));
    // The library itself takes `Authorization` off for another site.
    let redirects = Policy::custom(move |step| match is_private && step.url().origin() != site {
        true => step.error("it is redirected to another site, which must not get the headers; name that one in `url`"),
        false => Policy::default().redirect(step),
    });
    let client = client().read_timeout(Duration::from_secs(60)).redirect(redirects).build().map_err(failure)?;
    let request = || client.get(url.clone()).headers(headers.clone()).send();
    let mut response = request().await;
    for pause in RETRY_PAUSES {
        if !response.as_ref().is_ok_and(|response| response.status().is_server_error()) {
            break;
        }
        tracing::debug!(?pause, "retrying a download after the server's error");
        tokio::time::sleep(pause).await;
        response = request().await;
    }
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(failure)?;
    // Such as S3's answer for another region: a redirect that names no place.
    if !response.status().is_success() {
        return Err(format!("the server answers {}", response.status()).into());
    }
    let admit = |size| if size > limit { Err(format!("it is larger than {} MiB", limit >> 20)) } else { Ok(()) };
    admit(response.content_length().unwrap_or(0))?;
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map_err(Failure::local)?;
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(Failure::local)?;
    let mut size = 0;
    while let Some(chunk) = response.chunk().await.map_err(cut_short)? {
        size += chunk.len() as u64;
        admit(size)?;
        file.write_all(&chunk).map_err(Failure::local)?;
    }
    file.persist(path).map(drop).map_err(Failure::local)
}

/// A file that is pinned by its digest, which names it in `cache`.
pub async fn pinned(
    url: &str,
    sha256: &str,
    headers: HeaderMap,
    cache: &Path,
    limit: usize,
) -> Result<Vec<u8>, Failure> {
    let path = cache.join("manifests").join(sha256);
    if digest_of(&path).await.ok().as_deref() != Some(sha256) {
        let url = url.parse().map_err(|_| "the URL is malformed")?;
        download_with(url, headers, &path, limit as u64)
            .await
            .map_err(|failure| failure.context("cannot download it"))?;
        let found = digest_of(&path).await.map_err(Failure::local)?;
        if found != sha256 {
            let cause = format!("its SHA-256 is {found}, not `sha256`; check what has changed before you update that");
            return Err(ErrorCode::InvalidInput.because(cause));
        }
    }
    crate::local::read_bounded(&path, limit).map_err(Failure::new)
}

fn failure(error: reqwest::Error) -> Failure {
    let code = if error.is_connect() || error.is_timeout() { ErrorCode::Unreachable } else { ErrorCode::Other };
    code.because(crate::util::explain(&error.without_url()))
}

/// The library's own words are four layers of causes.
fn cut_short(error: reqwest::Error) -> Failure {
    let cause = if error.is_timeout() { "the server stopped sending" } else { "it was cut short" };
    ErrorCode::Unreachable.because(cause).advise("try again")
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;

    /// From a server that answers with each of these statuses once.
    async fn fetch(statuses: &'static [u16]) -> Result<String, Failure> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for status in statuses {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
                write!(stream, "HTTP/1.1 {status} Any\r\nconnection: close\r\ncontent-length: 3\r\n\r\n{status}")
                    .unwrap();
            }
        });
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        download(url.parse().unwrap(), &path, 9).await.map(|()| std::fs::read_to_string(&path).unwrap())
    }

    #[tokio::test]
    async fn only_a_servers_error_is_tried_again_and_only_a_success_is_kept() {
        assert_eq!(fetch(&[500, 200]).await.unwrap(), "200");
        assert!(fetch(&[404, 200]).await.unwrap_err().cause.contains("404"));
        assert!(fetch(&[301]).await.unwrap_err().cause.contains("301"));
    }

    #[tokio::test]
    async fn only_a_site_that_does_not_answer_is_unreachable() {
        let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (url, folder) = (format!("http://{closed}/"), tempfile::tempdir().unwrap());
        let fetched = pinned(&url, "digest", HeaderMap::new(), folder.path(), 9).await;
        assert_eq!(fetched.unwrap_err().code, ErrorCode::Unreachable);
        let sent = send(Method::PUT, url.parse().unwrap(), Payload::text(String::new()), Duration::from_secs(60)).await;
        assert_eq!(sent.unwrap_err().code, ErrorCode::Unreachable);
        assert_eq!(fetch(&[404]).await.unwrap_err().code, ErrorCode::Other);
    }
}
