//! The tables that say how the cluster is looked after: rollouts, snapshots and remediation.

use std::time::Duration;

use super::reader::Reader;
use super::values::duration;
use crate::config::cluster::{Bucket, Snapshots};
use crate::config::load::tree::Item;
use crate::config::rollout::{Drain, Remediation, Rollout, UnmanagedPods};
use crate::config::schema::{self, Amount, Command};
use crate::types::cron::Cron;
use crate::types::destination::Destination;

fn number(reader: &mut Reader<'_>, item: &Item, key: &str, written: Option<i64>, least: u32) -> Option<u32> {
    reader.optional(item, key, written.map(|number| number.to_string()), |text| {
        text.parse().ok().filter(|number| *number >= least).ok_or(format!("write a number from {least} up"))
    })
}

pub fn rollout(root: &Item, agents: usize, reader: &mut Reader<'_>) -> Rollout {
    let item = root.table_at("rollout");
    let spec: schema::Rollout = reader.typed(&item);
    let amount = spec.max_unavailable.map(|amount| match amount {
        Amount::Number(number) => number.to_string(),
        Amount::Text(text) => text,
    });
    let max_unavailable = reader.optional(&item, "max_unavailable", amount, |text| {
        match (text.trim_end_matches('%').trim().parse::<usize>(), text.ends_with('%')) {
            (Ok(percent @ 1..=100), true) => Ok((agents * percent / 100).max(1)),
            (Ok(number @ 1..), false) => Ok(number),
            _ => Err("write a number from 1 up, or a share from \"1%\" to \"100%\""),
        }
    });
    let check = spec.check.map(|command| match command {
        Command::Line(line) => vec!["sh".into(), "-c".into(), line],
        Command::Words(words) => words,
    });
    if check.as_ref().is_some_and(|words| words.last().is_none_or(|last| last.trim().is_empty())) {
        reader.problems.error(item.near("check").at, "`check` is empty", "write a command, or remove the key");
    }
    let patterns = spec.keep_up.into_iter().flatten();
    let keep_up = patterns.filter_map(|text| reader.optional(&item, "keep_up", Some(text), str::parse)).collect();
    let mut time =
        |key, text, default| reader.optional(&item, key, text, duration).unwrap_or(Duration::from_secs(default));
    Rollout {
        max_unavailable: max_unavailable.unwrap_or(1),
        drain_timeout: time("drain_timeout", spec.drain_timeout, 300),
        check_timeout: time("check_timeout", spec.check_timeout, 1800),
        drain: match reader.choice(&item, "drain", spec.drain, ["minor", "always", "never"]) {
            Some("always") => Drain::Always,
            Some("never") => Drain::Never,
            _ => Drain::Minor,
        },
        spares_empty_dirs: reader.choice(&item, "empty_dirs", spec.empty_dirs, ["evict", "block"]) == Some("block"),
        unmanaged_pods: match reader.choice(&item, "unmanaged_pods", spec.unmanaged_pods, ["keep", "evict", "block"]) {
            Some("evict") => UnmanagedPods::Evict,
            Some("block") => UnmanagedPods::Block,
            _ => UnmanagedPods::Keep,
        },
        check,
        keep_up,
    }
}

pub fn remediation(root: &Item, reader: &mut Reader<'_>) -> Option<Remediation> {
    let item = root.get("remediation")?;
    let spec: schema::Remediation = reader.typed(item);
    reader.require(item, "[remediation]", "after", "10m");
    let max_retries = number(reader, item, "max_retries", spec.max_retries, 0).unwrap_or(2);
    Some(Remediation { after: reader.optional(item, "after", spec.after, duration)?, max_retries })
}

pub fn snapshots(root: &Item, reader: &mut Reader<'_>) -> Snapshots {
    let item = root.table_at("snapshots");
    let spec: schema::Snapshots = reader.typed(&item);
    let s3 = spec.s3.map(|s3| {
        let item = item.near("s3");
        reader.require(item, "[snapshots.s3]", "bucket", "backups");
        reader.require_both(item, "access_key", "secret_key");
        let endpoint = reader.optional(item, "endpoint", s3.endpoint, |text| {
            let bare = text.trim_start_matches("https://").trim_end_matches('/');
            let is_host = bare
                .trim_start_matches("http://")
                .parse::<Destination>()
                .is_ok_and(|destination| destination.user.is_none());
            is_host.then(|| bare.to_owned()).ok_or("write HOST or HOST:PORT, after http:// if it has no TLS")
        });
        let mut secret = |key, written: Option<schema::Secret>| reader.secret(item.near(key), written?);
        let trimmed = |text: Option<String>| text.map(|text| text.trim().to_owned());
        Bucket {
            keys: secret("access_key", s3.access_key).zip(secret("secret_key", s3.secret_key)),
            name: trimmed(s3.bucket).unwrap_or_default(),
            region: trimmed(s3.region),
            folder: trimmed(s3.folder),
            endpoint,
        }
    });
    Snapshots {
        schedule: reader.optional(&item, "schedule", spec.schedule, schedule),
        retention: number(reader, &item, "retention", spec.retention, 1),
        s3,
    }
}

/// K3s takes a schedule that it cannot read without a word, and then makes no snapshot.
fn schedule(text: &str) -> Result<String, &'static str> {
    let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    (text == "off" || Cron::parse(&text).is_some())
        .then_some(text)
        .ok_or("write cron's five fields, such as \"0 */6 * * *\", or \"@daily\", or \"off\"")
}
