//! Name lookups for one origin.
//!
//! A burst of messages opens many connections at once. A lookup for each would take a thread each, and flood the
//! name server until it drops queries. So they share the one that is under way; nothing is kept after it.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    vec,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use hyper_util::client::legacy::connect::dns::Name;
use parking_lot::Mutex;
use shared::tenancy::Network;
use tower_service::Service;

type Addresses = vec::IntoIter<SocketAddr>;
type Lookup = BoxFuture<'static, Result<Addresses, Arc<io::Error>>>;

/// The DNS resolver of one origin. It must always be given the same name, and returns only addresses that its
/// [`Network`] allows.
#[derive(Clone, Default)]
pub(crate) struct Resolver(Arc<Mutex<Option<WeakShared<Lookup>>>>, Network);

impl Resolver {
    pub(crate) fn new(network: Network) -> Self {
        Self(Arc::default(), network)
    }
}

async fn look_up(name: Name, network: Network) -> Result<Addresses, Arc<io::Error>> {
    let addresses = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
    addresses.iter().try_for_each(|address| network.check(address.ip())).map_err(io::Error::other)?;
    Ok(addresses.into_iter())
}

impl Service<Name> for Resolver {
    type Response = Addresses;
    type Error = Arc<io::Error>;
    type Future = Shared<Lookup>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let mut in_flight = self.0.lock();
        in_flight.as_ref().and_then(WeakShared::upgrade).unwrap_or_else(|| {
            let lookup = look_up(name, self.1).boxed().shared();
            *in_flight = lookup.downgrade();
            lookup
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lookup_is_shared_only_while_it_is_under_way() {
        let mut resolver = Resolver::default();
        let mut ask = || resolver.call("localhost".parse().unwrap());
        let (first, second) = (ask(), ask());
        assert!(first.ptr_eq(&second));
        for lookup in [first, second] {
            assert!(lookup.await.unwrap().next().unwrap().ip().is_loopback());
        }
        assert!(ask().peek().is_none());
    }
}
