//! K3s's tokens: a bare password, or `K10<hash of the authority>::<user>:<password>`.

pub fn password(token: &str) -> &str {
    let token = token.trim();
    let credentials = token.strip_prefix("K10").and_then(|rest| rest.split_once("::"));
    credentials.and_then(|(_, pair)| pair.split_once(':')).map_or(token, |(_, password)| password)
}

/// The token that admits an agent and no server, given either kind with the agents' password.
pub fn for_agents(token: &str) -> String {
    match token.split_once("::").filter(|(hash, _)| hash.starts_with("K10")) {
        Some((hash, _)) => format!("{hash}::node:{}", password(token)),
        None => token.trim().to_owned(),
    }
}

/// Why K3s would misread a token that the user chose.
pub fn objection(token: &str) -> Option<&'static str> {
    let is_part =
        |part: &str, length| part.len() == length && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
    if token.starts_with("K10") {
        Some("starts with K10, which K3s takes for the hash of an authority")
    } else if token.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16)) {
        Some("looks like a bootstrap token, which admits no server")
    } else if token.trim() != token || token.contains(char::is_control) {
        Some("has spaces around it, or a line break in it")
    } else {
        None
    }
}

/// The key under which K3s keeps the cluster's secrets, encrypted with this token.
pub fn storage_key(token: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, password(token).as_bytes());
    format!("/bootstrap/{}", hex::encode(&digest.as_ref()[..6]))
}
