//! The real helm, kustomize and sops for a project, and a web site for them to fetch from.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{Daemon, Project, repository};

/// It serves the project's folder `site/` until it is dropped.
pub struct Site {
    pub url: String,
    _server: Daemon,
}

impl Project {
    /// Puts these of the developer's programs, and no others of theirs, on the project's PATH.
    pub fn with_programs(mut self, programs: &[&str]) -> Self {
        self.write(".bin/.gitignore", "*");
        for program in programs {
            let folders = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>();
            let found = folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file());
            let found = found.unwrap_or_else(|| panic!("{program} is not on PATH; tests/run installs it"));
            std::os::unix::fs::symlink(found, self.path(".bin").join(program)).unwrap();
        }
        let rest = self.environment.get("PATH").map_or("/usr/bin:/bin", String::as_str);
        self.environment.insert("PATH".into(), format!("{}:{rest}", self.path(".bin").display()));
        self
    }

    /// With an age key, which git does not track.
    pub fn with_sops(self) -> Self {
        let mut project = self.with_programs(&["sops", "age-keygen"]);
        project.shell("age-keygen -o .bin/age.key").exits(0);
        project.environment.insert("SOPS_AGE_KEY_FILE".into(), project.path(".bin/age.key").display().to_string());
        project
    }

    /// Writes the file with the values encrypted that are under a key which matches `keys`. The text is never on disk.
    pub fn encrypt(&self, name: &str, keys: &str, text: &str) {
        let flags = format!(
            "--age \"$(age-keygen -y .bin/age.key)\" --encrypted-regex '{keys}' --input-type yaml --output-type yaml"
        );
        let encrypted = self.shell(&format!("printf %s '{text}' | sops --encrypt {flags} /dev/stdin")).exits(0).stdout;
        self.write(name, encrypted);
    }

    /// Makes `ca.pem`, and `site/tls.pem` with a key and a certificate for this address.
    pub fn make_certificates(&self, address: &str) {
        self.write("site/.gitignore", "*");
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        self.shell(&format!(
            "{request} -subj /CN=authority -keyout site/ca.key -out ca.pem
             {request} -subj /CN=site -CA ca.pem -CAkey site/ca.key -keyout site/tls.key -out site/tls.pem \\
               -addext subjectAltName=IP:{address} -addext basicConstraints=CA:FALSE
             cat site/tls.key >>site/tls.pem"
        ))
        .exits(0);
    }

    /// Over HTTPS once there are certificates. What is under `private/` needs the header `login`, given as `NAME: VALUE`.
    pub fn serve(&self, address: &str, login: &str) -> Site {
        self.write("site/.gitignore", "*");
        self.write("site/login", login);
        let mut command = self.program("python3");
        command.arg("-B").arg(repository().join("tests/support/web_server.py")).args([address, "site"]);
        let log = std::fs::File::create(self.path("site/log")).unwrap();
        let mut server = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Site { url, _server: Daemon(server) }
    }
}
