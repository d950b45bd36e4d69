//! Parses lists of bootstrap servers.

use shared::Failure;

const MAX_SERVERS: usize = 100;

/// Splits the comma-separated list at `path` into entries of the form `host` or `host:port`.
pub fn parse_servers(list: &str, path: &str) -> Result<Vec<String>, Failure> {
    let mut servers = Vec::new();
    for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        // Java's client ignores a listener's name in front. librdkafka would take it for the protocol.
        let server = entry.split_once("://").map_or(entry, |(_, server)| server);
        if host(server).is_none() {
            return Err(Failure::invalid(path, format!("{entry:?} is not of the form host:port")));
        }
        servers.push(server.to_owned());
    }
    match servers.len() {
        1..=MAX_SERVERS => Ok(servers),
        _ => Err(Failure::invalid(path, format!("needs 1 to {MAX_SERVERS} servers"))),
    }
}

pub(crate) fn host(server: &str) -> Option<&str> {
    let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "9092"));
    let valid = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len()) && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        }
    };
    (valid && port.parse::<u16>().is_ok_and(|port| port > 0)).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_hosts_with_ports() {
        for (list, expected) in [
            ("a.b:9092, c:1,", Some("a.b:9092 c:1")),
            ("SASL_SSL://a:9093", Some("a:9093")),
            ("[::1]:9092,[::1],a", Some("[::1]:9092 [::1] a")),
            ("", None),
            (":9092", None),
            ("a:0", None),
            ("a:port", None),
            ("a:1 b:2", None),
            ("a/b:1", None),
            (&"a:1,".repeat(101), None),
        ] {
            assert_eq!(parse_servers(list, "p").ok().map(|servers| servers.join(" ")).as_deref(), expected, "{list}");
        }
    }
}
