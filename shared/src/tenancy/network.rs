//! Keeps tenants from making our pods connect to local addresses: a pod's own ports, and its node's metadata service.

use std::net::{IpAddr, Ipv6Addr};

/// Amazon's metadata service has this address beside the link-local one.
const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// Flags of every process that connects to what tenants name.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct NetworkFlags {
    /// Let tenants name loopback and link-local addresses, which are refused in a pod
    #[arg(long, env = "WEIR_ALLOW_LOCAL_DESTINATIONS")]
    allow_local_destinations: bool,
}

/// Where connections may go. The default is anywhere, which is for the addresses that the admin gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Network {
    refuses_local: bool,
}

/// The refusal of an address.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("loopback and link-local addresses are refused, unless the chart's value allowLocalDestinations is set")]
pub struct LocalAddress;

impl NetworkFlags {
    /// The network for addresses that tenants name. Outside a pod it has no limit, as the loopback interface is the
    /// developer's own.
    pub fn for_tenants(self) -> Network {
        let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        Network { refuses_local: in_pod && !self.allow_local_destinations }
    }
}

impl Network {
    /// What tenants get in a pod by default.
    pub const NOT_LOCAL: Self = Self { refuses_local: true };

    /// Checks a resolved address. Call it for each connection, since a name can come to resolve to another address.
    pub fn check(self, address: IpAddr) -> Result<(), LocalAddress> {
        let is_local = match address.to_canonical() {
            // Linux takes a connection to 0.0.0.0 or :: for one to itself.
            IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.is_unspecified(),
            IpAddr::V6(v6) => {
                v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified() || v6 == METADATA_V6
            }
        };
        if self.refuses_local && is_local { Err(LocalAddress) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_address_is_refused_in_every_spelling() {
        let local =
            ["127.8.0.1", "0.0.0.0", "169.254.7.7", "::1", "::", "fe80::1", "::ffff:127.0.0.1", "fd00:ec2::254"];
        let others = ["10.0.0.1", "192.0.2.1", "fd00::1", "::ffff:10.0.0.1"];
        for (address, refused) in local.map(|it| (it, true)).into_iter().chain(others.map(|it| (it, false))) {
            assert_eq!(Network::NOT_LOCAL.check(address.parse().unwrap()).is_err(), refused, "{address}");
            assert!(Network::default().check(address.parse().unwrap()).is_ok());
        }
    }
}
