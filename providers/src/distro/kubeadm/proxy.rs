//! haproxy's configuration, by which a node reaches whichever API server is ready.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::layout;

/// Only a server with this cluster's certificate passes the check, whoever else has come to have its address.
/// A server that refuses anonymous requests counts as ready while it answers.
pub fn configuration(servers: &BTreeSet<IpAddr>, port: u16) -> String {
    let line =
        |(address, number): (&IpAddr, u32)| format!("  server api-{number} {}\n", SocketAddr::new(*address, port));
    format!(
        "# Written by clusterplan, which keeps the list of servers.\n\
         global\n  user haproxy\n  maxconn 1000\n  hard-stop-after 30s\n\n\
         listen api\n  bind {}\n  mode tcp\n  retries {}\n  option redispatch 1\n  option tcpka\n  \
         timeout connect 2s\n  timeout check 5s\n  timeout client 24h\n  timeout server 24h\n  \
         option httpchk GET /readyz\n  http-check expect rstatus ^(200|401|403)$\n  \
         default-server check check-ssl verify required ca-file {}/ca.crt \
         inter 3s fastinter 1s downinter 1s fall 3 rise 1 on-marked-down shutdown-sessions\n{}",
        layout::PROXY,
        servers.len(),
        layout::PKI,
        servers.iter().zip(1..).map(line).collect::<String>()
    )
}
