//! The edits of the cluster file that weaken a guard.

use serde_json::Value;

/// Where `value` stands among words that are ordered from the most careful on. `default` is the place of an unset key.
fn rank(value: &Value, words: &[&str], default: usize) -> usize {
    let position = |text: &str| words.iter().position(|word| word.eq_ignore_ascii_case(text.trim()));
    value.as_str().and_then(position).unwrap_or(default)
}

/// A share and a number cannot be compared without the nodes, so going from one to the other counts as more.
fn is_more(before: &Value, after: &Value) -> bool {
    let amount = |value: &Value| {
        let text = value.as_str().map_or(value.to_string(), str::to_owned);
        (text.contains('%'), text.trim_matches(['%', ' ']).parse::<u64>().unwrap_or(1))
    };
    let ((was_share, was), (is_share, is)) = (amount(before), amount(after));
    (was_share != is_share && (is_share, is) != (false, 1)) || (was_share == is_share && is > was)
}

/// What is lost, as a phrase. An unset key is null.
pub fn weakening(key: &[&str], before: &Value, after: &Value) -> Option<&'static str> {
    let (turns_on, turns_off) = (*after == true, *before == true);
    let slips = |words: &[&str], default| rank(after, words, default) > rank(before, words, default);
    let (weakens, what) = match key {
        ["charts", _, "values", ..] => return None,
        [.., "ssh", "accept_new_host_keys"] => (turns_on, "an unknown host's key is trusted"),
        [.., "ssh", "known_hosts" | "config"] => (true, "another file says which hosts are trusted"),
        ["nodes" | "pools" | "defaults", .., "protect"] => (turns_off, "the node may be removed or wiped"),
        ["nodes" | "pools" | "defaults", .., "selinux"] => {
            (slips(&["policy", "permissive"], 0), "SELinux stops enforcing")
        }
        ["stacks", _, "force"] => (turns_on, "fields are taken back from controllers"),
        ["stacks", _, "allow_empty"] => (turns_on, "an emptied stack is pruned"),
        ["stacks", _, "allow_replace"] => (turns_on, "objects may be deleted and made again"),
        ["stacks", _, "wait"] => (turns_off, "its objects are not awaited"),
        ["stacks" | "charts", _, "bootstrap"] => (true, "whether it is compared and pruned changes"),
        ["rollout", "max_unavailable"] => (is_more(before, after), "more agents may be out at once"),
        ["rollout", "drain"] => (slips(&["always", "minor", "never"], 1), "fewer restarts are drained for"),
        ["rollout", "empty_dirs"] => (slips(&["block", "evict"], 1), "a drain deletes emptyDir volumes"),
        ["rollout", "unmanaged_pods"] => (slips(&["block", "keep", "evict"], 1), "a drain spares fewer pods"),
        ["rollout", "keep_up"] => {
            let is_kept = |pattern| after.as_array().is_some_and(|patterns| patterns.contains(pattern));
            (!before.as_array().into_iter().flatten().all(is_kept), "workloads may go down without consent")
        }
        ["rollout", "check"] if after.is_null() => (true, "nothing is checked before a disruption"),
        ["rollout", "check"] | [.., "command"] => (!after.is_null(), "this command runs where `apply` does"),
        ["remediation", "after"] => (!after.is_null(), "machines are replaced unasked"),
        ["snapshots", "schedule"] => (rank(after, &["off"], 1) == 0, "no snapshots are taken"),
        ["snapshots", "retention"] => {
            (after.as_u64().unwrap_or(5) < before.as_u64().unwrap_or(5), "fewer snapshots are kept")
        }
        ["snapshots", "s3", "bucket" | "endpoint"] => (!before.is_null(), "snapshots go elsewhere, or nowhere"),
        ["registries", _, "insecure"] => (turns_on, "the registry's certificate is not checked"),
        ["artifacts", "mirror" | "folder"] => (!after.is_null(), "what runs as root comes from another source"),
        ["network", "api_sources" | "node_cidrs"] => (!after.is_null(), "the firewalls admit others"),
        ["api", "pod_security", "enforce"] => {
            (slips(&["restricted", "baseline", "privileged"], 2), "more powerful pods are admitted")
        }
        ["api", "pod_security", "exempt_namespaces"] => (!after.is_null(), "other namespaces are exempt"),
        _ => return None,
    };
    weakens.then_some(what)
}
