//! The volumes that Talos has made on a machine, and how a reset names them.

use clusterplan_engine::types::words::printable;
use serde_json::Value;

use super::machine_config::MachineConfig;

/// An existing or an external volume is someone else's, and is never wiped.
const USER_LABELS: [&str; 4] =
    ["talos.dev/user-volume", "talos.dev/raw-volume", "talos.dev/swap-volume", "talos.dev/user-disk"];
/// From Talos 1.14 each may be a partition of its own, instead of a folder in EPHEMERAL.
const SYSTEM_DATA: [&str; 4] = ["ETCD", "CRI", "KUBELET", "LOG"];

/// The volumes that hold the user's data, in words for the plan.
pub fn holding_data(config: &MachineConfig) -> Vec<String> {
    let volumes = config.of_kind("UserVolumeConfig").chain(config.of_kind("RawVolumeConfig"));
    let volumes = volumes.filter_map(|volume| Some(format!("the volume {}", volume["name"].as_str()?)));
    let disks = config.at("/machine/disks").as_array().into_iter().flatten();
    let disks = disks.filter_map(|disk| Some(format!("its partitions on {}", disk["device"].as_str()?)));
    volumes.chain(disks).map(|name| printable(&name)).collect()
}

/// The labels have no value, which talosctl prints as null.
fn is_users(volume: &Value) -> bool {
    USER_LABELS.iter().any(|label| volume["metadata"]["labels"].get(label).is_some())
}

fn labels(always: &[&str], volumes: &[Value], is_wiped: impl Fn(&Value) -> bool) -> String {
    let partitions = volumes.iter().filter(|volume| volume["spec"]["partitionIndex"].as_u64() > Some(0));
    let ids = partitions.filter(|volume| is_wiped(volume)).filter_map(|volume| volume["metadata"]["id"].as_str());
    format!("--system-labels-to-wipe={}", always.iter().copied().chain(ids).collect::<Vec<_>>().join(","))
}

/// The flags that wipe the configuration and all data, given `talosctl get volumestatus`.
pub fn flags_for_everything(volumes: &[Value]) -> Vec<String> {
    let is_data = |volume: &Value| is_users(volume) || SYSTEM_DATA.iter().any(|id| volume["metadata"]["id"] == *id);
    // Talos takes a whole disk's label too, and then fails halfway.
    let disks = volumes.iter().filter(|volume| is_users(volume) && volume["spec"]["type"] == "disk");
    let disks = disks.filter_map(|disk| Some(format!("--user-disks-to-wipe={}", disk["spec"]["location"].as_str()?)));
    std::iter::once(labels(&["STATE", "EPHEMERAL"], volumes, is_data)).chain(disks).collect()
}

/// The flag that wipes etcd's data, and as little else as Talos allows.
pub fn flag_for_etcd(volumes: &[Value]) -> String {
    labels(&["EPHEMERAL"], volumes, |volume| volume["metadata"]["id"] == "ETCD")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn wipes_what_talos_made_and_nothing_that_it_only_mounts() {
        let volumes = [
            ("META", "system-volume", "partition", 1),
            ("ETCD", "system-volume", "partition", 5),
            ("LOG", "system-volume", "directory", 0),
            ("u-part", "user-volume", "partition", 6),
            ("u-folder", "user-volume", "directory", 0),
            ("u-whole", "user-volume", "disk", 0),
            ("e-photos", "existing-volume", "partition", 1),
        ];
        let volumes = volumes.map(|(id, label, form, index)| {
            let spec = json!({ "type": form, "partitionIndex": index, "location": format!("/dev/{id}") });
            json!({ "metadata": { "id": id, "labels": { format!("talos.dev/{label}"): null } }, "spec": spec })
        });
        assert_eq!(
            flags_for_everything(&volumes),
            ["--system-labels-to-wipe=STATE,EPHEMERAL,ETCD,u-part", "--user-disks-to-wipe=/dev/u-whole"]
        );
        assert_eq!(flag_for_etcd(&volumes), "--system-labels-to-wipe=EPHEMERAL,ETCD");
    }
}
