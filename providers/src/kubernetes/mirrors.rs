//! A registry's mirrors in the terms of containerd, which has no `rewrite`. Only K3s's build of it has.

use clusterplan_engine::config::{Cluster, Registry, SettingError};

pub const DOCKER_HUB_HOST: &str = "registry-1.docker.io";

/// The host that containerd connects to for a registry. It looks logins and TLS settings up by that.
pub fn host_of(registry: &str) -> &str {
    if registry == "docker.io" { DOCKER_HUB_HOST } else { registry }
}

pub struct Mirror {
    pub url: String,
    /// The URL is the root of the registry's API, so containerd must not add `/v2` to it.
    pub overrides_path: bool,
}

/// The folder that a rule puts before every image's name, if that is all that it does.
fn prefix<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    let matches_all = ["(.*)", "(.+)"].contains(&pattern.strip_suffix('$').unwrap_or(pattern));
    let folder = name.strip_suffix("/$1").or(name.strip_suffix("/${1}"))?;
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    (matches_all && folder.split('/').all(is_plain)).then_some(folder)
}

/// `urls` are the mirrors that hold for the registry.
pub fn of(cluster: &Cluster, name: &str, registry: &Registry, urls: &[String]) -> Result<Vec<Mirror>, SettingError> {
    let rules = &cluster.mirroring(name, registry).rewrite;
    let Some((pattern, replacement)) = rules.first_key_value() else {
        return Ok(urls.iter().map(|url| Mirror { url: url.clone(), overrides_path: false }).collect());
    };
    let folder = prefix(pattern, replacement).filter(|_| rules.len() == 1).ok_or_else(|| {
        SettingError::new(
            "",
            format!("containerd cannot `rewrite` the names of {name}, except to put one folder before all of them"),
            r#"write `rewrite = { "(.*)" = "FOLDER/$1" }`, or give the images their own names in the mirror"#,
        )
    })?;
    let mirror = |url: &String| {
        let url = url.trim_end_matches('/');
        Mirror { url: format!("{}/v2/{folder}", url.strip_suffix("/v2").unwrap_or(url)), overrides_path: true }
    };
    Ok(urls.iter().map(mirror).collect())
}

#[cfg(test)]
mod tests {
    use super::prefix;

    #[test]
    fn only_a_rule_that_keeps_every_name_whole_is_a_prefix() {
        assert_eq!(prefix("^(.*)$", "hub/cache/$1"), Some("hub/cache"));
        assert_eq!(prefix("(.+)", "hub/${1}"), Some("hub"));
        for (pattern, name) in [("^rancher/(.*)", "hub/$1"), ("(.*)", "hub-$1"), ("(.*)", "$1/$1"), ("(.*)", "../$1")] {
            assert_eq!(prefix(pattern, name), None, "{pattern} {name}");
        }
    }
}
