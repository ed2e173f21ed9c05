//! A real S3 server, SeaweedFS, in a lab's network.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::lab::{cache, eventually};
use crate::support::{Daemon, Project, Ran};

const ACCESS_KEY: &str = "MARKERID";
/// It is longer than a block of SHA-256, so that a signature must hash it first.
const SECRET_KEY: &str = "MARKER/+0123456789012345678901234567890123456789012345678901234567890123456789";
/// It needs encoding in a URL.
const FOLDER: &str = "my cluster/a+b";

pub struct Bucket {
    /// The command that runs another inside the lab's network.
    wrapper: Vec<String>,
    endpoint: String,
    _server: Daemon,
}

fn inside(wrapper: &[String], program: &str) -> Command {
    let mut command = Command::new(&wrapper[0]);
    command.args(&wrapper[1..]).arg(program).stdin(Stdio::null());
    command
}

impl Bucket {
    /// `folder` is new, and `address` is the lab's own.
    pub fn up(wrapper: Vec<String>, folder: &Path, address: &str) -> Self {
        std::fs::create_dir(folder).unwrap();
        let login = json!({ "accessKey": ACCESS_KEY, "secretKey": SECRET_KEY });
        let user = json!({ "name": "lab", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"] });
        std::fs::write(folder.join("s3.json"), json!({ "identities": [user] }).to_string()).unwrap();
        let flags =
            format!("server -s3 -s3.config=s3.json -dir=. -ip={address} -master.volumeSizeLimitMB=256 -volume.max=40");
        // Its parts find each other by sockets in /tmp, where those of another lab would answer.
        let mut weed = inside(&wrapper, "unshare");
        weed.args(["--mount", "sh", "-ec", r#"mount --bind . /tmp; cd /tmp; exec "$@""#, "sh"])
            .arg(cache().join("s3/bin/weed"));
        // Its log shows with a test that fails.
        let server = weed.args(flags.split(' ')).current_dir(folder).stdout(Stdio::null());
        let bucket =
            Bucket { wrapper, endpoint: format!("http://{address}:8333"), _server: Daemon(server.spawn().unwrap()) };
        eventually("S3 has the bucket", || bucket.curl("", &["-X", "PUT"]).code == 0);
        eventually("S3 stores objects", || bucket.curl("/other", &["-X", "PUT", "--data", "text"]).code == 0);
        bucket
    }

    /// Adds `[snapshots]`, with these other keys, to the end of the file.
    pub fn add_to(&self, project: &mut Project, more: &str) {
        project.append(&format!(
            "[snapshots]\n{more}\ns3 = {{ endpoint = \"{}\", bucket = \"backups\", folder = \"/{FOLDER}/\", \
             access_key = {{ env = \"ID\" }}, secret_key = {{ env = \"KEY\" }} }}\n",
            self.endpoint
        ));
        project.environment.extend([("ID".into(), ACCESS_KEY.into()), ("KEY".into(), SECRET_KEY.into())]);
    }

    pub fn upload(&self, project: &Project, name: &str) {
        let key = format!("/{}/{name}", FOLDER.replace(' ', "%20").replace('+', "%2B"));
        self.curl(&key, &["--upload-file", project.path(name).to_str().unwrap()]).exits(0);
    }

    fn curl(&self, key: &str, more: &[&str]) -> Ran {
        let (login, url) = (format!("{ACCESS_KEY}:{SECRET_KEY}"), format!("{}/backups{key}", self.endpoint));
        let start = ["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &login, &url];
        let mut curl = inside(&self.wrapper, "curl");
        curl.args(start).args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]).args(more).output().unwrap().into()
    }
}
