//! What Helm's record of a release says of a Job's work. A Job's own end proves nothing: from helm-controller 0.16.20
//! and 0.17.0 on, it exits with 0 whenever the release is not at the revision that it expects, as after its own failure.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const HASH_LABEL: &str = "helmcharts.helm.cattle.io/configHash";
const LARGEST_RECORD: u64 = 64 << 20;

/// One revision of a release, as the Secret in which Helm keeps it.
pub struct Revision(pub Value);

impl Revision {
    fn label(&self, name: &str) -> Option<&str> {
        self.0["metadata"]["labels"][name].as_str()
    }

    pub fn number(&self) -> Option<u64> {
        self.label("version")?.parse().ok()
    }

    pub fn has_failed(&self) -> bool {
        self.label("status") == Some("failed")
    }

    /// Whether it is deployed, and is the work of this Job as far as the Job's controller lets that be told.
    pub fn is_deployed_by(&self, job: &Value) -> bool {
        let variable = |name: &str| {
            let variables = job["spec"]["template"]["spec"]["containers"][0]["env"].as_array()?;
            variables.iter().find(|variable| variable["name"] == name)?["value"].as_str()
        };
        self.label("status") == Some("deployed")
            && match (variable("CONFIG_HASH"), variable("EXPECTED_RELEASE_REVISION")) {
                (Some(hash), _) => self.label(HASH_LABEL) == Some(hash),
                (None, Some(expected)) => self.number() > expected.parse().ok(),
                (None, None) => true,
            }
    }

    /// Helm's own words on how it ended.
    pub fn description(&self) -> Option<String> {
        let stored = BASE64_STANDARD.decode(self.0["data"]["release"].as_str()?).ok()?;
        let packed = BASE64_STANDARD.decode(stored).ok()?;
        let record: Value =
            serde_json::from_reader(flate2::read::GzDecoder::new(&packed[..]).take(LARGEST_RECORD)).ok()?;
        record["info"]["description"].as_str().map(str::to_owned)
    }
}
