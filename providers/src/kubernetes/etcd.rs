//! The few calls that we make of etcd, in gRPC. Field numbers are those of etcd's `rpc.proto`.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use clusterplan_engine::types::names::KubeName;
use futures::future::join_all;
use http_body_util::{BodyExt, Full, Limited};
use prost::Message;

use crate::transport::tunnel::HttpClient;

const PROMPTLY: Duration = Duration::from_secs(4);
const WITH_AN_ELECTION: Duration = Duration::from_secs(20);

/// By default etcd takes no value above 1.5 MiB, so a page fits in a reply.
const PAGE: i64 = 20;
const MAX_REPLY_BYTES: usize = 32 << 20;

#[derive(Message)]
struct MemberListRequest {
    /// An answer then proves that there is a quorum.
    #[prost(bool, tag = 1)]
    linearizable: bool,
}

#[derive(Message)]
struct MemberListResponse {
    #[prost(message, repeated, tag = 2)]
    members: Vec<Listed>,
}

#[derive(Message)]
struct Listed {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(string, repeated, tag = 4)]
    client_urls: Vec<String>,
    #[prost(bool, tag = 5)]
    is_learner: bool,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader: u64,
    #[prost(string, repeated, tag = 8)]
    errors: Vec<String>,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

#[derive(Message)]
struct RangeRequest {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    range_end: String,
    #[prost(int64, tag = 3)]
    limit: i64,
    #[prost(bool, tag = 9)]
    count_only: bool,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = 2)]
    entries: Vec<Entry>,
    #[prost(bool, tag = 3)]
    more: bool,
    #[prost(int64, tag = 4)]
    count: i64,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes, tag = 5)]
    value: Vec<u8>,
}

/// The request of both MemberRemove and MoveLeader.
#[derive(Message)]
struct Subject {
    #[prost(uint64, tag = 1)]
    id: u64,
}

/// Reaches every member from one server, so a member's health does not depend on its own sshd.
#[derive(Clone)]
pub struct Etcd {
    pub client: HttpClient,
    /// The member on the server that the client goes through.
    pub url: String,
    /// How an alarm is cleared with what the distribution puts on a host.
    pub alarm_cure: &'static str,
}

impl Etcd {
    async fn call<Reply: Message + Default>(
        &self,
        url: &str,
        method: &str,
        request: impl Message,
        limit: Duration,
    ) -> Result<Reply, Failure> {
        let exchange = async {
            let mut frame = vec![0];
            frame.put_u32(u32::try_from(request.encoded_len())?);
            request.encode(&mut frame)?;
            let request = http::Request::post(format!("{url}/etcdserverpb.{method}"))
                .header("content-type", "application/grpc")
                .header("te", "trailers")
                .body(Full::new(Bytes::from(frame)))?;
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
            let outcome = body.trailers().unwrap_or(&head.headers);
            if outcome.get("grpc-status").is_none_or(|status| status != "0") {
                return Err(outcome
                    .get("grpc-message")
                    .and_then(|message| message.to_str().ok())
                    .unwrap_or("it gave no reason")
                    .into());
            }
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Reply::decode(
                body.to_bytes().get(5..).unwrap_or_default(),
            )?)
        };
        match tokio::time::timeout(limit, exchange).await {
            Ok(reply) => reply.map_err(|error| Failure::new(format!("etcd: {}", crate::util::explain(error.as_ref())))),
            Err(_) => Err(ErrorCode::Unreachable.because("etcd does not answer, and may have no quorum")),
        }
    }

    async fn list(&self) -> Result<Vec<Listed>, Failure> {
        let request = MemberListRequest { linearizable: true };
        Ok(self.call::<MemberListResponse>(&self.url, "Cluster/MemberList", request, PROMPTLY).await?.members)
    }

    async fn status(&self, member: &Listed) -> Option<StatusResponse> {
        let status: StatusResponse =
            self.call(member.client_urls.first()?, "Maintenance/Status", (), PROMPTLY).await.ok()?;
        // A reinstalled server answers at its old member's address, as another member.
        (status.header.as_ref()?.member_id == member.id).then_some(status)
    }

    /// Opens the connection to a member in the background, so that `members` need not wait for it after the list.
    pub fn connect_early(&self, url: String) {
        let etcd = self.clone();
        tokio::spawn(async move { etcd.call::<()>(&url, "Maintenance/Status", (), PROMPTLY).await });
    }

    /// `node_of` gives the node in a member's name.
    pub async fn members(&self, node_of: fn(&str) -> Option<KubeName>) -> Result<Vec<Member>, Failure> {
        let listed = self.list().await?;
        let statuses = join_all(listed.iter().map(|member| self.status(member))).await;
        // Every member reports every alarm, so an alarm says nothing of which one is up.
        if let Some(alarm) =
            statuses.iter().flatten().flat_map(|status| &status.errors).find(|error| error.contains("alarm"))
        {
            let cause = format!("etcd has raised an alarm ({}); {}", alarm.trim(), self.alarm_cure);
            return Err(ErrorCode::Refused.because(cause));
        }
        let members = listed.iter().zip(statuses).map(|(member, status)| Member {
            id: MemberId(member.id),
            node: node_of(&member.name),
            healthy: status.as_ref().is_some_and(|status| status.leader != 0),
            voter: !member.is_learner,
            address: member
                .client_urls
                .first()
                .and_then(|url| Some(url.strip_prefix("https://")?.parse::<std::net::SocketAddr>().ok()?.ip())),
            leader: status.is_some_and(|status| status.leader == member.id),
        });
        with_quorum(members.collect())
    }

    /// Only the leader itself takes this call.
    pub async fn move_leader(&self, from: MemberId, to: MemberId) -> Result<(), Failure> {
        let listed = self.list().await?;
        let Some(url) = listed.iter().find(|member| member.id == from.0).and_then(|member| member.client_urls.first())
        else {
            return Ok(());
        };
        self.call(url, "Maintenance/MoveLeader", Subject { id: to.0 }, WITH_AN_ELECTION).await
    }

    pub async fn has_key(&self, key: &str) -> Result<bool, Failure> {
        let request = RangeRequest { key: key.to_owned(), count_only: true, ..Default::default() };
        Ok(self.call::<RangeResponse>(&self.url, "KV/Range", request, WITH_AN_ELECTION).await?.count > 0)
    }

    /// Each key in `folder`, which ends in a slash, with whether its value passes the test. The keys lack the folder.
    pub async fn test_values(
        &self,
        folder: &str,
        test: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<(String, bool)>, Failure> {
        // The digit zero follows the slash.
        let (mut key, end) = (folder.to_owned(), format!("{}0", folder.trim_end_matches('/')));
        let mut tested = Vec::new();
        loop {
            let request = RangeRequest { key, range_end: end.clone(), limit: PAGE, count_only: false };
            let page: RangeResponse = self.call(&self.url, "KV/Range", request, WITH_AN_ELECTION).await?;
            tested.extend(page.entries.iter().map(|entry| (entry.key.replacen(folder, "", 1), test(&entry.value))));
            match page.entries.last().filter(|_| page.more) {
                Some(last) => key = format!("{}\0", last.key),
                None => return Ok(tested),
            }
        }
    }

    pub async fn remove(&self, member: MemberId) -> Result<(), Failure> {
        self.call(&self.url, "Cluster/MemberRemove", Subject { id: member.0 }, WITH_AN_ELECTION).await
    }
}

/// Sorted by name, if most of the voters are healthy.
pub fn with_quorum(mut members: Vec<Member>) -> Result<Vec<Member>, Failure> {
    members.sort_by(|a, b| (&a.node, a.id).cmp(&(&b.node, b.id)));
    let voters = || members.iter().filter(|member| member.voter);
    match voters().filter(|member| member.healthy).count() > voters().count() / 2 {
        true => Ok(members),
        false => Err(ErrorCode::Unreachable
            .because("most of etcd's members do not answer; check them, and the ports between the servers")),
    }
}
