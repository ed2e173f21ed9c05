//! Requests to Proxmox's API, and what its refusals mean.

use std::collections::BTreeMap;
use std::time::Duration;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::words::printable;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use hyper::ext::ReasonPhrase;
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::settings::api_url;
use super::tls;
use crate::machine::provider::ProviderSession;

pub type Params = BTreeMap<String, String>;

pub fn params<const N: usize>(pairs: [(&str, &str); N]) -> Params {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[derive(Debug)]
pub enum ApiError {
    /// The request may have taken effect.
    NoAnswer(String),
    Status(StatusCode, String),
    TaskFailed(String),
    Other(Failure),
}

impl ApiError {
    /// Proxmox has one status for nearly every error, so only their words tell them apart.
    pub fn says(&self, words: &str) -> bool {
        matches!(self, ApiError::Status(_, message) | ApiError::TaskFailed(message) if message.contains(words))
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::NoAnswer(cause) if cause.contains("certificate") => ErrorCode::InvalidInput.because(format!(
                "Proxmox is not trusted ({cause}); set `proxmox.ca`, or `proxmox.fingerprint` to what `pvenode cert info` shows"
            )),
            ApiError::NoAnswer(cause) => ErrorCode::Unreachable.because(format!("Proxmox does not answer: {cause}")),
            ApiError::Status(StatusCode::UNAUTHORIZED, _) => ErrorCode::InvalidInput
                .because("Proxmox does not accept the token; check `proxmox.token`, and whether it has expired"),
            ApiError::Status(StatusCode::FORBIDDEN, message) => {
                ErrorCode::Refused.because(format!("Proxmox says: {message}; give the token that privilege"))
            }
            ApiError::Status(_, message) => Failure::new(format!("Proxmox says: {message}")),
            ApiError::TaskFailed(message) => Failure::new(format!("Proxmox's task failed: {message}")),
            ApiError::Other(failure) => failure,
        }
    }
}

pub struct Api {
    client: reqwest::Client,
    root: Url,
    authorization: HeaderValue,
}

fn authorization(token: &str) -> Option<HeaderValue> {
    let token = token.trim().trim_start_matches("PVEAPIToken=");
    let (name, secret) = token.rsplit_once('=')?;
    let mut value = HeaderValue::from_str(&format!("PVEAPIToken={token}")).ok()?;
    value.set_sensitive(true);
    (name.contains('@') && name.contains('!') && !secret.is_empty()).then_some(value)
}

/// Older releases give the cause only in the status line.
fn refusal(status: StatusCode, reason: Option<String>, body: &Value) -> ApiError {
    let message = body["message"].as_str().map(str::to_owned).or(reason).unwrap_or_else(|| status.to_string());
    let fields = body["errors"].as_object().into_iter().flatten();
    let fields: String = fields.map(|(key, why)| format!(" `{key}`: {}", why.as_str().unwrap_or("").trim())).collect();
    ApiError::Status(status, printable(&format!("{}{fields}", message.trim())))
}

impl Api {
    pub fn new(at: &ProviderSession) -> Result<Self, Failure> {
        let invalid = |cause: &str| ErrorCode::InvalidInput.because(cause);
        if at.host.is_some() {
            return Err(invalid("a VM on Proxmox has no `host`; remove that, and name its node in `proxmox.node`"));
        }
        let authorization = authorization(&at.secret("token")?)
            .ok_or_else(|| invalid("`proxmox.token` is not of the form USER@REALM!NAME=SECRET"))?;
        let root = at.access.values.get("url").and_then(|text| api_url(text));
        let root = root.ok_or_else(|| invalid("`proxmox.url` is missing or not valid"))?;
        let client = tls::client(&at.access)?
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(90))
            // Proxmox closes an idle connection after five seconds, and a request must not meet that.
            .pool_idle_timeout(Duration::from_secs(2))
            .build()
            .map_err(|error| Failure::new(crate::util::explain(&error)))?;
        Ok(Api { client, root, authorization })
    }

    fn request(&self, method: Method, path: &str, params: &Params) -> RequestBuilder {
        let mut url = self.root.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path.split('/'));
        }
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
        let request = match method {
            _ if params.is_empty() => self.client.request(method, url),
            Method::POST | Method::PUT => {
                self.client.request(method, url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            _ => {
                url.set_query(Some(&form));
                self.client.request(method, url)
            }
        };
        request.header(AUTHORIZATION, self.authorization.clone())
    }

    async fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, ApiError> {
        let no_answer = |error: reqwest::Error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            ApiError::NoAnswer(causes.last().map(ToString::to_string).unwrap_or_default())
        };
        let response = request.send().await.map_err(no_answer)?;
        let (status, reason) = (response.status(), response.extensions().get::<ReasonPhrase>());
        let reason = reason.map(|reason| String::from_utf8_lossy(reason.as_bytes()).into_owned());
        let mut body: Value = serde_json::from_slice(&response.bytes().await.map_err(no_answer)?).unwrap_or_default();
        if !status.is_success() {
            return Err(refusal(status, reason, &body));
        }
        let data = body.get_mut("data").and_then(|data| serde_json::from_value(data.take()).ok());
        data.ok_or_else(|| ApiError::Other(Failure::new("the answer is not one of Proxmox's API; check `proxmox.url`")))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, params: &Params) -> Result<T, ApiError> {
        self.call(Method::GET, path, params).await
    }

    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, params: &Params) -> Result<T, ApiError> {
        Api::send(self.request(method, path, params)).await
    }

    /// Returns the id of the task that stores it. Proxmox reads the fields only in this order.
    pub async fn upload_iso(&self, storage_path: &str, name: &str, image: Vec<u8>) -> Result<String, ApiError> {
        let form = Form::new()
            .text("content", "iso")
            .text("checksum-algorithm", "sha256")
            .text("checksum", hex::encode(ring::digest::digest(&ring::digest::SHA256, &image)))
            .part("filename", Part::bytes(image).file_name(name.to_owned()));
        Api::send(self.request(Method::POST, &format!("{storage_path}/upload"), &Params::new()).multipart(form)).await
    }
}
