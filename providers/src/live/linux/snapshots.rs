//! Saving, listing and downloading etcd's snapshots.

use std::path::Path;
use std::time::Duration;

use clusterplan_engine::config::Node;
use clusterplan_engine::desired::Desired;
use clusterplan_engine::observed::{Installation, Snapshot};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::HostKey;

use super::{LinuxDistribution, LinuxDriver, Visited};
use crate::linux::{Report, Script};
use crate::live::driver::Occasion;
use crate::local::digest::digest_of;
use crate::local::write_private;

const TIME_LIMIT: Duration = Duration::from_secs(1800);

impl<D: LinuxDistribution> LinuxDriver<D> {
    /// A healthy server, at best one that stays in the file.
    pub async fn snapshot_server(&self, desired: Option<&Desired>) -> Result<Visited<D::Details>, Failure> {
        let (members, _) = self.control_plane.members().await?;
        let is_healthy = |server: &Visited<D::Details>| {
            let name = self.server_on(&server.findings.machine);
            name.is_some_and(|name| members.iter().any(|member| member.healthy && member.node.as_ref() == Some(name)))
        };
        let healthy = self.all_visited().into_iter().filter(is_healthy);
        let stays = |node: &Node| {
            let name = &node.identity.name;
            !self.context.fleet.is_outdated(node)
                && desired
                    .is_none_or(|desired| desired.nodes.contains_key(name) && !desired.options.replace.contains(name))
        };
        let server = healthy
            .min_by_key(|member| !member.node.as_ref().is_some_and(stays))
            .ok_or_else(|| Failure::new("no server is healthy"))?;
        D::require_snapshots(&server.findings).map(|()| server)
    }

    pub fn snapshot_script(&self, server: &Visited<D::Details>) -> Script {
        self.script(server.node.as_ref(), TIME_LIMIT)
    }

    pub async fn take_snapshot(&self, occasion: Occasion, desired: Option<&Desired>) -> Result<String, Failure> {
        let server = self.snapshot_server(desired).await?;
        let nodes = self.installations_of(&self.context.config.cluster.name);
        let installed = nodes.iter().filter(|node| node.has_etcd_data).filter_map(Installation::newest_version);
        let release = installed.max().map(|version| version.to_string().replace(['.', '+'], "-")).unwrap_or_default();
        let script = self.snapshot_script(&server);
        let script = match occasion {
            Occasion::Asked => script.then("save_snapshot on-demand"),
            Occasion::BeforeChange => script
                .set("base", format!("pre-change-{release}"))
                .then(r#"save_snapshot "$base"; prune_snapshots "$base""#),
        };
        let printed = script.run(&server.link).await?;
        let report = Report::parse(&printed);
        let name = report.one("saved").map(str::to_owned);
        let name =
            name.ok_or_else(|| Failure::new(format!("{} reported a snapshot, and none is in its folder", D::KIND)))?;
        // Going back from a change needs only the copy on the server.
        if occasion == Occasion::Asked && report.one("uploaded").is_none() {
            self.confirm_upload(&name).await?;
        }
        Ok(name)
    }

    /// K3s does not fail when its upload does.
    async fn confirm_upload(&self, name: &str) -> Result<(), Failure> {
        match self.snapshots_in_s3().await {
            None => Ok(()),
            Some(Ok(stored)) if stored.iter().any(|snapshot| snapshot.name == name) => Ok(()),
            Some(listed) => {
                let why = listed.map_or_else(|failure| failure.cause, |_| "the server's log tells why".into());
                Err(Failure::new(format!("{name} is saved on a server, but was not found in S3: {why}")))
            }
        }
    }

    /// Absent if the file names no bucket.
    pub async fn snapshots_in_s3(&self) -> Option<Result<Vec<Snapshot>, Failure>> {
        if !self.context.has_bucket() {
            return None;
        }
        let from_here = async || self.context.s3()?.list().await;
        Some(match D::bucket_through_server(self).await {
            Some(Ok(snapshots)) => Ok(snapshots),
            Some(Err(first)) => from_here().await.map_err(|second| format!("{first}; and from here: {second}").into()),
            None => from_here().await,
        })
    }

    pub async fn download_from_s3(&self, snapshot: &Snapshot, path: &Path) -> Result<(), Failure> {
        self.context.s3()?.fetch(&snapshot.name, &std::path::absolute(path).map_err(Failure::local)?).await?;
        write_companions(path, D::companions_of_stored(self, path).await)
            .map_err(|error| Failure::local(format!("cannot write beside {}: {error}", path.display())))
    }

    /// Writes the snapshot to `path`, which does not exist, and its companions beside it.
    pub async fn download(&self, host: &HostKey, snapshot: &Snapshot, path: &Path) -> Result<(), Failure> {
        let server = self.visited(host)?;
        let script =
            || self.snapshot_script(&server).set("snapshot", &snapshot.name).then(r#"path=$(path_of "$snapshot")"#);
        let facts =
            script().then(r#"sha256sum <"$path" | tag sum; report_companions "$path""#).run(&server.link).await?;
        let facts = Report::parse(&facts);
        let mut stream = server.link.stream_as_root(&script().then(r#"cat "$path""#).text()).await?;

        let save = async {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            std::fs::create_dir_all(folder)?;
            let draft = tempfile::NamedTempFile::new_in(folder)?;
            let mut file = tokio::fs::File::from_std(draft.reopen()?);
            tokio::io::copy(&mut tokio::io::AsyncReadExt::take(&mut stream, snapshot.bytes), &mut file).await?;
            file.sync_all().await?;
            if facts.one("sum").and_then(|line| line.split(' ').next()) != Some(&digest_of(draft.path()).await?) {
                return Err(std::io::Error::other(format!("it was cut short on its way from {host}; try again")));
            }
            draft.as_file().set_modified(snapshot.taken_at.into())?;
            write_companions(path, D::companions(&facts))?;
            draft.persist_noclobber(path).map(drop).map_err(|error| error.error)
        };
        save.await.map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))
    }
}

fn write_companions(snapshot: &Path, companions: Vec<(&str, String)>) -> std::io::Result<()> {
    companions
        .iter()
        .try_for_each(|(ending, text)| write_private(&snapshot.with_added_extension(ending), text.as_bytes()))
}
