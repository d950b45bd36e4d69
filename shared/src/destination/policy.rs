//! The admin's settings for sinks.

use crate::{Failure, names};

/// Flags of every controller that resolves sinks.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct SinkFlags {
    /// The cluster's DNS domain [default: from resolv.conf, else cluster.local]
    #[arg(long, env = "CLUSTER_DOMAIN")]
    cluster_domain: Option<String>,
    /// Refuse a sink that is an object or a Service in another namespace
    #[arg(long, env = "WEIR_DENY_CROSS_NAMESPACE_SINKS")]
    deny_cross_namespace_sinks: bool,
    /// The only hosts that a sink may have, such as a.example,*.svc.cluster.local [default: any]
    #[arg(long, env = "WEIR_ALLOWED_SINK_HOSTS", value_delimiter = ',')]
    allowed_sink_hosts: Vec<String>,
}

pub(super) struct Policy {
    pub(super) cluster_domain: String,
    deny_cross_namespace: bool,
    allowed_hosts: Vec<String>,
}

fn refused(message: String) -> Result<(), Failure> {
    Err(Failure::stalled(super::Resolver::NOT_ALLOWED, message).needing_edit())
}

impl Policy {
    pub(super) fn new(flags: SinkFlags) -> Self {
        let hosts = flags.allowed_sink_hosts.iter().map(|host| host.trim().to_ascii_lowercase());
        Self {
            cluster_domain: cluster_domain(flags.cluster_domain),
            deny_cross_namespace: flags.deny_cross_namespace_sinks,
            allowed_hosts: hosts.filter(|host| !host.is_empty()).collect(),
        }
    }

    pub(super) fn check_namespace(&self, own: &str, sink: &str) -> Result<(), Failure> {
        if self.deny_cross_namespace && own != sink {
            return refused(format!("the sink is in namespace {sink}, and this cluster allows only sinks in {own}"));
        }
        Ok(())
    }

    /// For a host that the user wrote out, which may be a Service's name in disguise.
    pub(super) fn check_written_host(&self, own: &str, host: &str) -> Result<(), Failure> {
        let host = host.trim_end_matches('.');
        let short = host.strip_suffix(&format!(".{}", self.cluster_domain)).unwrap_or(host);
        match short.strip_suffix(".svc").and_then(|service| service.rsplit_once('.')) {
            Some((_, namespace)) => self.check_namespace(own, namespace),
            None => Ok(()),
        }
    }

    pub(super) fn check_host(&self, host: &str) -> Result<(), Failure> {
        if self.allowed_hosts.is_empty() || self.allowed_hosts.iter().any(|pattern| names::host_matches(pattern, host))
        {
            return Ok(());
        }
        refused(format!(
            "host {host} is not among this cluster's allowed sink hosts: {}",
            self.allowed_hosts.join(", ")
        ))
    }
}

/// The cluster's DNS domain: the one that the admin has `set`, else that of `resolv.conf`, else the usual one.
pub fn cluster_domain(set: Option<String>) -> String {
    set.filter(|domain| !domain.is_empty())
        .unwrap_or_else(|| searched_domain(&std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default()).to_owned())
}

fn searched_domain(resolv_conf: &str) -> &str {
    let mut searched =
        resolv_conf.lines().filter_map(|line| line.strip_prefix("search")).flat_map(str::split_whitespace);
    searched
        .find_map(|domain| domain.strip_prefix("svc."))
        .map_or("cluster.local", |domain| domain.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(hosts: &[&str]) -> Policy {
        Policy::new(SinkFlags {
            cluster_domain: Some("k.local".into()),
            deny_cross_namespace_sinks: true,
            allowed_sink_hosts: hosts.iter().map(|host| (*host).to_owned()).collect(),
        })
    }

    #[test]
    fn the_domain_comes_from_the_search_list() {
        assert_eq!(searched_domain("nameserver 1.2.3.4\nsearch a.svc.corp. svc.corp. corp\n"), "corp");
        assert_eq!(searched_domain("search example.com"), "cluster.local");
    }

    #[test]
    fn only_listed_hosts_pass() {
        let listed = policy(&["A.example", " *.b.example"]);
        for (host, allowed) in [
            ("a.example", true),
            ("a.example.", true),
            ("x.b.example", true),
            ("xb.example", false),
            ("x.a.example", false),
        ] {
            assert_eq!(listed.check_host(host).is_ok(), allowed, "{host}");
        }
        assert!(policy(&[""]).check_host("any").is_ok());
    }

    #[test]
    fn a_service_of_another_namespace_is_refused_by_its_host_name_too() {
        for (host, allowed) in [
            ("s.own.svc.k.local", true),
            ("example.com", true),
            ("s.other.svc", false),
            ("p.s.other.svc.k.local.", false),
        ] {
            assert_eq!(policy(&[]).check_written_host("own", host).is_ok(), allowed, "{host}");
        }
    }
}
