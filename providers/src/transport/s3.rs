//! The bucket that snapshots are uploaded to.

use std::path::Path;
use std::time::Duration;

use clusterplan_engine::config::Bucket;
use clusterplan_engine::observed::Snapshot;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use url::Url;

use super::download::{Payload, download, send};
use crate::local::Secrets;

/// A signature only has to outlast the difference between two clocks.
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(900);
/// A page has at most 1,000 keys.
const MAX_PAGE_BYTES: u64 = 16 << 20;

pub struct S3 {
    bucket: rusty_s3::Bucket,
    /// Empty, or it ends in a slash.
    prefix: String,
    pub credentials: Option<Credentials>,
}

impl S3 {
    pub fn new(settings: &Bucket, secrets: &Secrets) -> Result<Self, Failure> {
        let region = settings.region.clone().unwrap_or("us-east-1".into());
        let (endpoint, style) = match &settings.endpoint {
            Some(plain) if plain.starts_with("http://") => (plain.clone(), UrlStyle::Path),
            Some(host) => (format!("https://{host}"), UrlStyle::Path),
            // Amazon's certificate covers no bucket with a dot in its name.
            None if settings.name.contains('.') => (format!("https://s3.{region}.amazonaws.com"), UrlStyle::Path),
            None => (format!("https://s3.{region}.amazonaws.com"), UrlStyle::VirtualHost),
        };
        let bucket =
            endpoint.parse().ok().and_then(|url| rusty_s3::Bucket::new(url, style, settings.name.clone(), region).ok());
        let bucket = bucket.ok_or_else(|| {
            ErrorCode::InvalidInput
                .because("`snapshots.s3` gives no valid URL; check its `bucket`, `endpoint` and `region`")
        })?;
        let folder = settings.folder.iter().flat_map(|folder| folder.split('/')).filter(|part| !part.is_empty());
        let credentials = match &settings.keys {
            Some((access, secret)) => Some(Credentials::new(secrets.reveal(access)?, secrets.reveal(secret)?)),
            None => Credentials::from_env(),
        };
        Ok(S3 { bucket, prefix: folder.map(|part| format!("{part}/")).collect(), credentials })
    }

    /// The URL that a snapshot's name is appended to.
    pub fn folder_url(&self) -> Url {
        self.bucket.object_url(&self.prefix)
    }

    pub fn region(&self) -> &str {
        self.bucket.region()
    }

    pub async fn list(&self) -> Result<Vec<Snapshot>, Failure> {
        let folder = tempfile::tempdir().map_err(Failure::local)?;
        let mut request = self.bucket.list_objects_v2(self.credentials.as_ref());
        request.with_prefix(self.prefix.as_str());
        request.with_delimiter("/");
        let (path, mut snapshots) = (folder.path().join("page"), Vec::new());
        loop {
            download(request.sign(SIGNATURE_LIFETIME), &path, MAX_PAGE_BYTES).await.map_err(refusal)?;
            let page = ListObjectsV2::parse_response(&std::fs::read_to_string(&path).map_err(Failure::local)?)
                .map_err(|_| "the endpoint does not answer as S3 does; check `snapshots.s3.endpoint`")?;
            snapshots.extend(page.contents.iter().filter_map(|object| self.snapshot(&object.key, object.size?)));
            match page.next_continuation_token {
                Some(token) => request.with_continuation_token(token),
                None => return Ok(snapshots),
            }
        }
    }

    fn snapshot(&self, key: &str, bytes: u64) -> Option<Snapshot> {
        let name = key.strip_prefix(&self.prefix).filter(|name| !name.contains('/'))?;
        // The bucket may hold other things.
        Some(Snapshot { name: name.to_owned(), bytes, taken_at: Snapshot::time_in(name)? })
    }

    pub async fn store(&self, name: &str, path: &Path, limit: Duration) -> Result<(), Failure> {
        let key = format!("{}{name}", self.prefix);
        let url = self.bucket.put_object(self.credentials.as_ref(), &key).sign(SIGNATURE_LIFETIME);
        let payload = Payload::file(path).await.map_err(Failure::local)?;
        send(http::Method::PUT, url, payload, limit).await.map(drop).map_err(refusal)
    }

    /// Writes the file whole or not at all, and for its owner alone.
    pub async fn fetch(&self, name: &str, path: &Path) -> Result<(), Failure> {
        let key = format!("{}{name}", self.prefix);
        let url = self.bucket.get_object(self.credentials.as_ref(), &key).sign(SIGNATURE_LIFETIME);
        let lacking = |failure| refusal(failure).context(format!("cannot fetch {name} from S3"));
        download(url, path, u64::MAX).await.map_err(lacking)
    }
}

fn refusal(failure: Failure) -> Failure {
    failure.advise("check `snapshots.s3`, and that this machine reaches the bucket")
}
