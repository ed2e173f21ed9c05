//! etcd's members, from the tables that `talosctl etcd` prints.

use std::net::IpAddr;
use std::time::Duration;

use clusterplan_engine::observed::{Member, MemberId};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{Identity, KubeName, Role};
use futures::future::join_all;

use super::cluster::TalosDriver;
use super::state::Bundle;
use super::talosctl::Call;

const ANSWER_TIME: Duration = Duration::from_secs(10);

fn id(word: &str) -> Option<MemberId> {
    u64::from_str_radix(word, 16).ok().filter(|_| word.len() == 16).map(MemberId)
}

pub fn first_label(name: &KubeName) -> &str {
    name.as_str().split('.').next().unwrap_or_default()
}

/// A member that has not started has no name and no client URL.
fn listed(row: &str) -> Option<(Member, Option<IpAddr>)> {
    let words: Vec<&str> = row.split_whitespace().skip_while(|word| id(word).is_none()).collect();
    let url = words.iter().find_map(|word| url::Url::parse(word.split(',').next()?).ok());
    let member = Member {
        id: id(words.first()?)?,
        node: KubeName::normalised(words.get(1)?).ok().filter(|_| !words[1].contains("://")),
        healthy: false,
        voter: *words.last()? != "true",
        address: None,
        leader: false,
    };
    Some((member, url.and_then(|url| url.host_str()?.trim_matches(['[', ']']).parse().ok())))
}

/// Asks every member by way of one server, so that its health does not depend on our own route to it.
async fn members_through(bundle: &Bundle, server: IpAddr) -> Result<Vec<Member>, Failure> {
    let table = bundle.call(server, "etcd members").within(ANSWER_TIME).run().await?;
    let ask = async |(member, address): (Member, Option<IpAddr>)| {
        let call = Call::new("etcd status").to(address.unwrap_or(server), server, &bundle.talosconfig);
        let status = call.within(ANSWER_TIME).run().await.unwrap_or_default();
        if status.contains("alarm:") {
            return Err(Failure::new("etcd has raised an alarm; see `talosctl etcd alarm list`"));
        }
        // A reinstalled server answers at its old member's address, as another member.
        Ok(match status.split_whitespace().filter_map(id).collect::<Vec<_>>()[..] {
            [own, leader] if own == member.id => Member { healthy: leader.0 != 0, leader: leader == own, ..member },
            _ => member,
        })
    };
    let members = join_all(table.lines().filter_map(listed).map(ask)).await;
    crate::kubernetes::etcd::with_quorum(members.into_iter().collect::<Result<_, _>>()?)
}

impl TalosDriver {
    /// etcd's members, and the server that told. An answer proves a quorum.
    pub(super) async fn members(&self) -> Result<(Vec<Member>, IpAddr), Failure> {
        let (bundle, mut failure) = (self.bundle().await?, Failure::new("none of its servers has started yet"));
        for address in self.servers.addresses() {
            match members_through(&bundle, address).await {
                Ok(members) => return Ok((self.with_node_names(members).await, address)),
                Err(error) => failure = error,
            }
            self.servers.put_last(address);
        }
        Err(failure)
    }

    /// Talos names a member by its host's first label, even if the Node has the whole name.
    async fn with_node_names(&self, mut members: Vec<Member>) -> Vec<Member> {
        let mut servers: Vec<_> = self.running_servers().into_iter().map(|server| server.marker.identity).collect();
        let find = |servers: &[Identity], member: &Member| {
            let is_member =
                |server: &&Identity| server.role == Role::Server && first_label(&server.kube_name) == member.name();
            servers.iter().find(is_member).map(|server| server.kube_name.clone())
        };
        // Only its record knows a server that is down.
        if members.iter().any(|member| member.node.is_some() && find(&servers, member).is_none())
            && let Ok(records) = self.context.kubernetes_no_retry.records().await
        {
            servers.extend(records.nodes.into_values().map(|record| record.identity));
        }
        for member in &mut members {
            member.node = find(&servers, member).or(member.node.take());
        }
        members
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_members_that_have_started_and_those_that_have_not() {
        let table = "NODE ID HOSTNAME PEER URLS CLIENT URLS LEARNER\n\
            192.0.2.1   00000000000000ab   cp-1   https://[2001:db8::1]:2380,https://192.0.2.1:2380   https://192.0.2.1:2379   false\n\
            192.0.2.1   f0000000000000cd          https://192.0.2.2:2380      true\n";
        let rows = table.lines().filter_map(listed);
        let rows: Vec<_> = rows
            .map(|(member, at)| format!("{:x} {} {} {}", member.id.0, member.name(), member.voter, at.unwrap()))
            .collect();
        assert_eq!(rows, ["ab cp-1 true 2001:db8::1", "f0000000000000cd an unnamed member false 192.0.2.2"]);
    }
}
