//! Scheduled snapshots, and their upload to S3. kubeadm has neither, so a systemd timer runs a script of ours.

use std::collections::BTreeSet;
use std::time::Duration;

use clusterplan_engine::config::{Bucket, Cluster, SettingError, Snapshots};
use clusterplan_engine::types::cron::Cron;
use url::Position;

use crate::linux::files::{File, Style};
use crate::linux::{SNAPSHOTS, Script};
use crate::local::Secrets;
use crate::transport::s3::S3;

/// These are K3s's defaults.
const SCHEDULE: &str = "0 */12 * * *";
const RETENTION: u32 = 5;

/// With no key under `[snapshots]`, none are scheduled.
fn schedule(snapshots: &Snapshots) -> Option<Cron> {
    let is_wanted = snapshots.retention.is_some() || snapshots.s3.is_some();
    Cron::parse(snapshots.schedule.as_deref().or(is_wanted.then_some(SCHEDULE))?)
}

/// A server's timer, and its files for the bucket. None of them takes a restart.
pub fn files(snapshots: &Snapshots, secrets: &Secrets) -> Result<Vec<File>, SettingError> {
    let mut files = Vec::new();
    if let Some(cron) = schedule(snapshots) {
        let unit =
            |kind, text| file(&format!("/etc/systemd/system/clusterplan-snapshot.{kind}"), 0o644, Style::Text, text);
        let (times, retention) = (on_calendar(&cron), snapshots.retention.unwrap_or(RETENTION));
        files.push(unit("timer", format!("[Timer]\n{times}AccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n")));
        files.push(unit(
            "service",
            format!(
                "[Unit]\nDescription=Save a snapshot of etcd\n\n[Service]\nType=oneshot\nTimeoutStartSec=2h\n\
                 ExecStart=/bin/sh /etc/kubernetes/clusterplan/scheduled-snapshot.sh {retention}\n"
            ),
        ));
    }
    if let Some(bucket) = &snapshots.s3 {
        files.extend(bucket_files(bucket, secrets)?);
    }
    Ok(files)
}

fn file(path: &str, mode: u32, style: Style, text: String) -> File {
    File { path: path.into(), mode, style, restarts: false, text }
}

/// Each has a value on each line, in the order in which `scripts/s3.sh` reads them.
fn bucket_files(bucket: &Bucket, secrets: &Secrets) -> Result<[File; 2], SettingError> {
    let invalid = |message: String| SettingError::new("", message, "see `snapshots.s3` in docs/cluster-file.md");
    let (access, secret) = bucket
        .keys
        .as_ref()
        .ok_or_else(|| invalid("on kubeadm, `snapshots.s3` needs `access_key` and `secret_key`".into()))?;
    let key = |secret| secrets.reveal(secret).map_err(|cause| SettingError::lacking_secret("", "S3's key", &cause));
    let keys = format!("{}\n{}\n", key(access)?.trim(), key(secret)?.trim());
    let s3 = S3::new(bucket, secrets).map_err(|failure| invalid(failure.cause))?;
    let url = s3.folder_url();
    let place = format!("{}\n{}\n{}\n", &url[..Position::BeforePath], url.path(), s3.region());
    Ok([
        file("/etc/kubernetes/clusterplan/s3-bucket", 0o600, Style::Text, place),
        file("/etc/kubernetes/clusterplan/s3-keys", 0o600, Style::Secret, keys),
    ])
}

fn on_calendar(cron: &Cron) -> String {
    const WEEKDAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];
    let join = |values: &Option<BTreeSet<u8>>, word: fn(u8) -> String| {
        values.as_ref().map(|values| values.iter().copied().map(word).collect::<Vec<_>>().join(","))
    };
    let numbers = |values| join(values, |number| format!("{number:02}"));
    let [minutes, hours, months] =
        [&cron.minutes, &cron.hours, &cron.months].map(|field| numbers(field).unwrap_or("*".into()));
    // systemd would ask for both the day and the weekday, so each gets a line.
    let by_weekday =
        join(&cron.weekdays, |day| WEEKDAYS[usize::from(day)].into()).map(|days| format!("{days} *-{months}-*"));
    let days = numbers(&cron.days).or(by_weekday.is_none().then(|| "*".into()));
    let dates = days.map(|days| format!("*-{months}-{days}")).into_iter().chain(by_weekday);
    dates.map(|date| format!("OnCalendar={date} {hours}:{minutes}:00\n")).collect()
}

/// The functions that save and upload a snapshot.
pub fn with_functions(script: Script) -> Script {
    script
        .then(include_str!("scripts/common.sh"))
        .then(include_str!("scripts/snapshots.sh"))
        .then(include_str!("scripts/s3.sh"))
}

/// What the timer runs. It is none of the node's planned files, so that a new clusterplan plans no change for it.
pub fn script(cluster: &Cluster) -> String {
    let script = Script::new(Duration::ZERO).set("cluster", cluster.name.as_str()).then(SNAPSHOTS);
    let script = with_functions(script).then(r#"save_scheduled_snapshot "$1""#);
    schedule(&cluster.snapshots).map(|_| script.text()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_fires_when_cron_would() {
        for (cron, times) in [
            ("0 */12 * * *", &["*-*-* 00,12:00:00"][..]),
            ("@weekly", &["Sun *-*-* 00:00:00"]),
            ("50/4 1-2,23 29 feb *", &["*-02-29 01,02,23:50,54,58:00"]),
            ("* 3 1 * mon-wed/2", &["*-*-01 03:*:00", "Mon,Wed *-*-* 03:*:00"]),
        ] {
            let lines: String = times.iter().map(|time| format!("OnCalendar={time}\n")).collect();
            assert_eq!(on_calendar(&Cron::parse(cron).unwrap()), lines);
        }
    }
}
