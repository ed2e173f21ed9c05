//! The settings that K3s takes from its environment, its files and its command line, merged as it merges them.

use std::collections::BTreeMap;

use clusterplan_engine::types::failure::Failure;
use serde_json::Value;

use crate::distro::k3s::keys::{self, Type};
use crate::distro::k3s::layout;
use crate::linux::Report;

/// Each key's values. Only a list has more than one.
pub type Arguments = BTreeMap<String, Vec<String>>;

fn kind(key: &str) -> Option<Type> {
    keys::known(key).map(|key| key.kind)
}

/// The error says what cannot be understood, and never quotes a value.
pub fn read(report: &Report<'_>, service: &str) -> Result<Arguments, Failure> {
    let unit_path = format!("/etc/systemd/system/{service}.service");
    let unit = report.file(&unit_path).unwrap_or_default().replace("\\\n", " ");
    let directive =
        |name| unit.lines().filter_map(move |line| line.trim().strip_prefix(name)?.trim_start().strip_prefix('='));
    let files = report.all("settings-file");
    if let Some(path) = report.all("drop-in").first() {
        return Err(format!("{path} changes K3s's command or settings; move that into {}", layout::CONFIG).into());
    }
    if directive("Environment").next().is_some() {
        return Err(format!("its unit has `Environment=` lines; move them to {unit_path}.env").into());
    }

    let mut arguments = Arguments::new();
    for path in directive("EnvironmentFile").map(|path| path.trim().trim_start_matches('-').replace("%N", service)) {
        if !files.contains(&path.as_str())
            && !path.ends_with(service)
            && !path.ends_with(&format!("{service}.service.env"))
        {
            return Err(format!("its unit reads {path}; move that to {unit_path}.env").into());
        }
        arguments.extend(report.all(&path).iter().filter_map(|line| from_environment(line)));
    }
    let mut from_files = Arguments::new();
    for path in files.iter().filter(|path| path.starts_with("/etc/rancher/")) {
        add_file(&mut from_files, &report.file(path).unwrap_or_default())
            .ok_or(format!("{path} is not a map in YAML"))?;
    }
    let line = directive("ExecStart").next_back().ok_or("its unit has no ExecStart")?;
    add_command_line(&mut from_files, line)?;
    arguments.extend(from_files);
    Ok(arguments)
}

fn from_environment(line: &str) -> Option<(String, Vec<String>)> {
    let (name, value) = line.trim().strip_prefix("K3S_")?.split_once('=')?;
    let key = match name {
        "URL" => "server".into(),
        "CONFIG_FILE" => "config".into(),
        "KUBECONFIG_OUTPUT" => "write-kubeconfig".into(),
        "KUBECONFIG_MODE" => "write-kubeconfig-mode".into(),
        "KUBECONFIG_GROUP" => "write-kubeconfig-group".into(),
        // The install script saves every K3S_ variable, and K3s reads only these.
        "TOKEN"
        | "TOKEN_FILE"
        | "AGENT_TOKEN"
        | "AGENT_TOKEN_FILE"
        | "NODE_NAME"
        | "RESOLV_CONF"
        | "SELINUX"
        | "DEBUG"
        | "DATA_DIR"
        | "CLUSTER_INIT"
        | "CLUSTER_RESET"
        | "DATASTORE_ENDPOINT"
        | "SYSTEM_DEFAULT_REGISTRY"
        | "VPN_AUTH"
        | "VPN_AUTH_FILE"
        | "LB_SERVER_PORT" => name.to_lowercase().replace('_', "-"),
        _ => return None,
    };
    let value = shlex::split(value)?.join(" ");
    (!value.is_empty()).then(|| (key, vec![value]))
}

fn add_file(arguments: &mut Arguments, text: &str) -> Option<()> {
    let text_of = |value: Value| if let Value::String(text) = value { text } else { value.to_string() };
    let entries: Option<serde_json::Map<String, Value>> =
        serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    for (key, value) in entries.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let values =
            if let Value::Array(list) = value { list.into_iter().map(text_of).collect() } else { vec![text_of(value)] };
        match key.strip_suffix('+') {
            Some(key) => arguments.entry(key.to_owned()).or_default().extend(values),
            None => _ = arguments.insert(key, values),
        }
    }
    Some(())
}

fn add_command_line(arguments: &mut Arguments, line: &str) -> Result<(), Failure> {
    let words = shlex::split(line).filter(|_| !line.contains(['$', '%']));
    let mut words =
        words.ok_or("its ExecStart holds a variable, or a quote that is not closed")?.into_iter().peekable();
    if words.next().as_deref() != Some("/usr/local/bin/k3s") {
        return Err("its K3s is not /usr/local/bin/k3s".into());
    }
    words.next_if(|word| ["server", "agent"].contains(&word.as_str()));
    while let Some(word) = words.next() {
        let flag = word.strip_prefix('-').ok_or("its ExecStart has a word that is no flag")?.trim_start_matches('-');
        let (name, attached) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value.to_owned())));
        let key = match name {
            "t" => "token",
            "s" => "server",
            "d" => "data-dir",
            "c" => "config",
            "o" => "write-kubeconfig",
            "i" => "node-ip",
            other => other,
        };
        let value = match (attached, kind(key)) {
            (Some(value), _) => value,
            (None, Some(Type::Boolean)) => "true".into(),
            (None, _) => words.next_if(|next| !next.starts_with("--")).unwrap_or_default(),
        };
        let values = arguments.entry(key.to_owned()).or_default();
        if kind(key) != Some(Type::List) {
            values.clear();
        }
        values.push(value);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(command: &str, files: &[(&str, &str)]) -> Result<Arguments, Failure> {
        let unit = format!(
            "EnvironmentFile=-/etc/systemd/system/k3s.service.env\nExecStart=/usr/local/bin/k3s \\\n  server \\\n\t{command} \\\n\n"
        );
        let all = files.iter().copied().chain([("/etc/systemd/system/k3s.service", unit.as_str())]);
        let lines = all.map(|(path, text)| {
            format!(
                "settings-file:{path}\n{}",
                text.split('\n').map(|line| format!("{path}:{line}\n")).collect::<String>()
            )
        });
        read(&Report::parse(&lines.collect::<String>()), "k3s")
    }

    #[test]
    fn flags_beat_files_which_beat_the_environment_and_lists_add_up() {
        let files = [
            ("/etc/systemd/system/k3s.service.env", "K3S_KUBECONFIG_MODE='600'\nK3S_NODE_NAME=\"env\"\nK3S_OTHER=1"),
            ("/etc/rancher/k3s/config.yaml", "node-name: file\r\ntls-san: a\r\ndisable: [x]\r\nlog: first\r"),
            ("/etc/rancher/k3s/config.yaml.d/1.yaml", "tls-san+: [b]\ndisable: [z]"),
            ("/etc/rancher/k3s/config.yaml.d/2.yaml", "# nothing"),
        ];
        let found = arguments("'--tls-san' 'c' '--debug' '--log=last' --selinux=false", &files).unwrap();
        let found: Vec<_> = found.iter().map(|(key, values)| format!("{key}={}", values.join("+"))).collect();
        let wanted =
            "debug=true disable=z log=last node-name=file selinux=false tls-san=a+b+c write-kubeconfig-mode=600";
        assert_eq!(found.join(" "), wanted);
    }

    #[test]
    fn refuses_what_only_systemd_could_expand() {
        assert!(arguments("$K3S_ARGS", &[]).unwrap_err().cause.contains("variable"));
    }
}
