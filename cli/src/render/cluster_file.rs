//! A cluster file, laid out as a person would write it. What is null or empty is left out.

use serde_json::Value;

fn toml_of(value: &Value) -> Option<toml::Value> {
    match value {
        Value::Array(list) if list.is_empty() => None,
        Value::Object(table) => {
            let table: toml::Table =
                table.iter().filter_map(|(key, value)| Some((key.clone(), toml_of(value)?))).collect();
            (!table.is_empty()).then(|| table.into())
        }
        value => toml::Value::try_from(value).ok(),
    }
}

fn key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_bare { name.to_owned() } else { toml::Value::from(name).to_string() }
}

fn section(title: &str, table: &Value) -> Option<String> {
    let mut entries: Vec<_> = toml_of(table)?.as_table()?.clone().into_iter().collect();
    entries.sort_by_key(|(name, _)| {
        ["name", "distribution", "role", "host", "version"].iter().position(|key| key == name).unwrap_or(usize::MAX)
    });
    let lines = entries.iter().flat_map(|(name, value)| match value.as_table() {
        Some(inner) => inner.iter().map(|(inner, value)| format!("{name}.{} = {value}\n", key(inner))).collect(),
        None => vec![format!("{name} = {value}\n")],
    });
    Some(format!("[{title}]\n{}", lines.collect::<String>()))
}

pub fn render(tables: &Value) -> String {
    let defaults = &tables["defaults"];
    let mut sections = vec![
        section("cluster", &tables["cluster"]),
        section("kubeadm", &tables["kubeadm"]),
        section("talos", &tables["talos"]),
        section("network", &tables["network"]),
        section("api", &tables["api"]),
        section("defaults", &serde_json::json!({ "ssh": defaults["ssh"] })),
        section("defaults.server", &defaults["server"]),
        section("defaults.agent", &defaults["agent"]),
    ];
    let mut nodes: Vec<_> = tables["nodes"].as_object().into_iter().flatten().collect();
    nodes.sort_by_key(|(_, node)| node["role"] != "server");
    sections.extend(nodes.into_iter().map(|(name, node)| section(&format!("nodes.{}", key(name)), node)));
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
