//! Finds a host's lines in known_hosts, as `ssh-keygen -F` does, without a process for each host.

use std::path::Path;

use ring::hmac;
use russh::keys::parse_public_key_base64;
use russh::keys::ssh_key::known_hosts::HostPatterns;
use wildmatch::WildMatch;

use super::error::SshError;
use super::host_keys::KnownKeys;
use super::settings::Settings;

pub async fn look_up(settings: &Settings) -> Result<KnownKeys, SshError> {
    let (name, files) = (settings.known_as.clone(), settings.known_hosts.clone());
    let principal = if name.starts_with('[') { settings.hostname.clone() } else { name.clone() };
    // Each hashed line takes an HMAC, and a file may have thousands.
    let read = move || {
        let mut known = KnownKeys { principal, ..KnownKeys::default() };
        for file in files.iter().filter(|file| file.is_file()) {
            let bytes = std::fs::read(file);
            let bytes =
                bytes.map_err(|error| SshError::unreachable(format!("cannot read {}: {error}", file.display())))?;
            add_keys(&mut known, &String::from_utf8_lossy(&bytes), &name, file);
        }
        Ok(known)
    };
    tokio::task::spawn_blocking(read).await.map_err(|error| SshError::unreachable(error.to_string()))?
}

fn add_keys(known: &mut KnownKeys, text: &str, name: &str, file: &Path) {
    for line in text.lines().map(str::trim_start).filter(|line| !line.starts_with('#')) {
        // As in OpenSSH, a tab ends a marker only on a line that has no space.
        let marked = line.split_once(' ').or(line.split_once('\t')).filter(|_| line.starts_with('@'));
        let (marker, rest) = marked.unzip();
        let mut words = rest.unwrap_or(line).split_ascii_whitespace();
        if !words.next().is_some_and(|hosts| covers(hosts, name)) {
            continue;
        }
        let key = words.nth(1).and_then(|key| parse_public_key_base64(key).ok());
        match marker {
            Some("@revoked") => known.revoked.extend(key),
            Some("@cert-authority") => known.authorities.extend(key),
            Some(_) => {}
            None => known.trusted.extend(key.map(|key| (key, file.to_owned()))),
        }
    }
}

/// Whether a line's first field, hashed or a list of patterns, applies to this name.
fn covers(hosts: &str, name: &str) -> bool {
    match hosts.parse() {
        Ok(HostPatterns::HashedName { salt, hash }) => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes(), &hash).is_ok()
        }
        Ok(HostPatterns::Patterns(patterns)) => {
            let name = name.to_ascii_lowercase();
            let fits = |pattern: &str| WildMatch::new(&pattern.to_ascii_lowercase()).matches(&name);
            let is_excepted = patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(fits);
            !is_excepted && patterns.iter().any(|pattern| fits(pattern))
        }
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJdD7y3aLq454yWBdwLWbieU1ebz9/cu7/QEXn9OIeZJ";
    const NAME: &str = r"[ab.]{1,3}|\[[ab]\]:22?";
    const PATTERNS: &str = r"(!?([abA.*?]{1,3}|\[[ab*]\]:[2?]{1,2}),){0,2}!?([abA.*?]{1,3}|\[[ab*]\]:[2?]{1,2})";

    /// How many keys are trusted, are authorities and are revoked: as we read the file, and as OpenSSH does.
    fn both_readings(file: &Path, name: &str) -> [[usize; 3]; 2] {
        let mut known = KnownKeys::default();
        add_keys(&mut known, &std::fs::read_to_string(file).unwrap(), name, file);
        let found = Command::new("ssh-keygen").args(["-F", name, "-f"]).arg(file).output().unwrap().stdout;
        let found = String::from_utf8(found).unwrap();
        let headings = || found.lines().filter(|line| line.starts_with("# Host "));
        let [authorities, revoked] = ["CA", "REVOKED"].map(|end| headings().filter(|line| line.ends_with(end)).count());
        let theirs = [headings().count() - authorities - revoked, authorities, revoked];
        [[known.trusted.len(), known.authorities.len(), known.revoked.len()], theirs]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_name_has_the_lines_that_openssh_finds_for_it(
            lines in prop::collection::vec(("(| |\t|#)(|||@revoked |@revoked\t|@cert-authority  |@other )", PATTERNS, "(| a #b|\r)"), 30),
            name in NAME,
        ) {
            let file = tempfile::NamedTempFile::new().unwrap();
            let text: String = lines.iter().map(|(start, hosts, end)| format!("{start}{hosts} {KEY}{end}\n")).collect();
            std::fs::write(&file, text).unwrap();
            let [ours, theirs] = both_readings(file.path(), &name);
            prop_assert_eq!(ours, theirs);
        }
    }

    #[test]
    fn a_hashed_line_is_found_by_its_name_alone() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("known_hosts");
        std::fs::write(&file, format!("a,[b]:2222 {KEY}\n")).unwrap();
        Command::new("ssh-keygen").args(["-H", "-f"]).arg(&file).output().unwrap();
        assert!(std::fs::read_to_string(&file).unwrap().starts_with("|1|"));
        for (name, keys) in [("a", 1), ("[b]:2222", 1), ("b", 0)] {
            assert_eq!(both_readings(&file, name), [[keys, 0, 0]; 2], "{name}");
        }
    }
}
