//! The admin's settings for sinks.

use crate::{Failure, Key, api::names, tenancy::HostList};

pub(super) const NOT_ALLOWED: &str = "SinkNotAllowed";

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
    #[arg(long, env = "WEIR_ALLOWED_SINK_HOSTS", default_value = "", hide_default_value = true)]
    allowed_sink_hosts: HostList,
}

pub(super) struct Policy {
    pub(super) cluster_domain: String,
    flags: SinkFlags,
}

fn refused(message: String) -> Result<(), Failure> {
    Err(Failure::stalled(NOT_ALLOWED, message).needing_edit())
}

impl Policy {
    pub(super) fn new(flags: SinkFlags) -> Self {
        Self { cluster_domain: cluster_domain(flags.cluster_domain.clone()), flags }
    }

    pub(super) fn check_namespace(&self, own: &str, sink: &str) -> Result<(), Failure> {
        if self.flags.deny_cross_namespace_sinks && own != sink {
            let value = "the chart's value sinks.denyCrossNamespace";
            return refused(format!("the sink is in namespace {sink}, and {value} allows only sinks in {own}"));
        }
        Ok(())
    }

    pub(super) fn has_limits(&self) -> bool {
        self.flags.deny_cross_namespace_sinks || !self.flags.allowed_sink_hosts.is_empty()
    }

    /// The Service that `host` names in the cluster's DNS, for a pod in the namespace `caller`.
    pub(super) fn service_of(&self, host: &str, caller: &str) -> Option<ServiceName> {
        let full = host.trim_end_matches('.');
        let svc = full.strip_suffix(&format!(".{}", self.cluster_domain)).unwrap_or(full).strip_suffix(".svc");
        // A pod's resolver completes a name that does not end with a dot.
        let mut labels = svc.or((full == host).then_some(host))?.rsplit('.');
        let key = match (labels.next()?, labels.next()) {
            (namespace, Some(name)) => Key::new(namespace, name),
            (name, None) => Key::new(caller, name),
        };
        let is_service = names::is_dns_label(&key.name) && names::is_dns_label(&key.namespace);
        is_service.then_some(ServiceName { key, is_certain: svc.is_some() })
    }

    pub(super) fn check_host(&self, host: &str) -> Result<(), Failure> {
        self.flags.allowed_sink_hosts.check(host, "sinks.allowedHosts").or_else(refused)
    }
}

pub(super) struct ServiceName {
    pub(super) key: Key,
    /// A short name such as `shop.example` is a Service's only if that Service exists.
    pub(super) is_certain: bool,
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

    #[test]
    fn the_domain_comes_from_the_search_list() {
        assert_eq!(searched_domain("nameserver 1.2.3.4\nsearch a.svc.corp. svc.corp. corp\n"), "corp");
        assert_eq!(searched_domain("search example.com"), "cluster.local");
    }

    #[test]
    fn a_service_is_recognised_by_each_of_its_names() {
        let policy = Policy::new(crate::testing::flags(&["--cluster-domain=k.local"]));
        for (host, expected) in [
            ("s.other.svc.k.local", Some(("other/s", true))),
            ("p.s.other.svc.k.local.", Some(("other/s", true))),
            ("s.other.svc", Some(("other/s", true))),
            ("s.other", Some(("other/s", false))),
            ("p.s.other", Some(("other/s", false))),
            ("s", Some(("caller/s", false))),
            ("example.com.", None),
            ("[::1]", None),
        ] {
            let found = policy.service_of(host, "caller").map(|it| (it.key.to_string(), it.is_certain));
            assert_eq!(found.as_ref().map(|(key, is_certain)| (key.as_str(), *is_certain)), expected, "{host}");
        }
    }
}
