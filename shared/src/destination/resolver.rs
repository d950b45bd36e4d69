//! Looks up the address of a destination, and follows it.

use std::sync::Arc;

use serde::Deserialize;

use super::{Address, Destination, Reference, SinkFlags, filled, policy::Policy, uri};
use crate::{ApiError, Cluster, Failure, Key, Kind, Pass, watch::Lookup};

const NO_ADDRESSABLE: &str = "NoAddressable";
/// The host that `render` gives a sink whose address is not in the files, so that the children can still be shown.
const UNRESOLVED: &str = "unresolved.invalid";

/// Resolves destinations under the admin's policy.
#[derive(Clone)]
pub struct Resolver {
    cluster: Cluster,
    lookup: Lookup,
    policy: Arc<Policy>,
}

#[derive(Default, Deserialize)]
struct Addressable {
    address: Option<Address>,
    addresses: Option<Vec<Address>>,
}

impl Resolver {
    /// The reason of a failure that is due to the admin's policy.
    pub const NOT_ALLOWED: &str = "SinkNotAllowed";

    /// Reads sinks through `lookup`.
    pub fn new(cluster: &Cluster, lookup: &Lookup, flags: SinkFlags) -> Self {
        Self { cluster: cluster.clone(), lookup: lookup.clone(), policy: Arc::new(Policy::new(flags)) }
    }

    /// The DNS name of a Service.
    pub fn service_host(&self, service: &Key) -> String {
        format!("{}.{}.svc.{}", service.name, service.namespace, self.policy.cluster_domain)
    }

    /// The address of a valid `destination` that an object in `namespace` names. `pass` reruns when it changes.
    ///
    /// Fails with the reason `NoAddressable`, or `SinkNotAllowed` if the admin's policy refuses it.
    pub async fn resolve(&self, pass: &Pass, namespace: &str, destination: &Destination) -> Result<Address, Failure> {
        let base = match &destination.reference {
            Some(reference) => Some(self.referenced(pass, namespace, reference, destination).await?),
            None => None,
        };
        let unusable = |problem| Failure::stalled(NO_ADDRESSABLE, format!("the sink's URL {problem}"));
        let host_is_written = base.is_none() || destination.uri().is_some_and(|uri| uri.starts_with("//"));
        let address = destination.address(base).map_err(unusable)?;
        let host = uri::absolute(&address.url).map_err(unusable)?.host_str().unwrap_or_default().to_ascii_lowercase();
        if host == UNRESOLVED && self.cluster.is_offline() {
            return Ok(address);
        }
        if host_is_written {
            self.policy.check_written_host(namespace, &host)?;
        }
        self.policy.check_host(&host)?;
        Ok(address)
    }

    async fn referenced(
        &self,
        pass: &Pass,
        namespace: &str,
        reference: &Reference,
        destination: &Destination,
    ) -> Result<Address, Failure> {
        let key = Key::new(reference.namespace_or(namespace), &reference.name);
        self.policy.check_namespace(namespace, &key.namespace)?;
        let missing =
            |problem: &str| Failure::stalled(NO_ADDRESSABLE, format!("sink {} {key} {problem}", reference.kind));

        let kind = match (reference.api_version.as_str(), reference.kind.as_str()) {
            ("v1", "Service") => Kind::SERVICE,
            // Otherwise a tenant could learn which Secrets exist in other namespaces.
            ("v1", _) => return Err(missing("cannot have an address: of the core kinds, only a Service has")),
            (api_version, kind) => self.cluster.discover(api_version, kind).await.map_err(unreadable)?,
        };
        let sink = self.lookup.get(pass, &kind, &key).await.map_err(unreadable)?;
        let is_absent = sink.is_none();
        if is_absent && !self.cluster.is_offline() {
            return Err(missing("does not exist: create it, or correct the reference"));
        }
        if kind == Kind::SERVICE {
            if is_absent {
                pass.note(format!("sink Service {key} is not in the files"));
            }
            let scheme = if filled(destination.ca_certs.as_ref()).is_some() { "https" } else { "http" };
            return Ok(Address { url: format!("{scheme}://{}", self.service_host(&key)), ..Address::default() });
        }
        let Addressable { address, addresses } =
            sink.map_or(Ok(Addressable::default()), |sink| sink.parse("status"))
                .map_err(|failure| missing(&format!("has an unreadable address: {}", failure.message)))?;
        match addresses.into_iter().flatten().next().or(address).filter(|address| !address.url.is_empty()) {
            Some(address) => Ok(address),
            None if self.cluster.is_offline() => {
                let url = format!("http://{UNRESOLVED}/{key}");
                let lack = if is_absent { "is not in the files" } else { "has no address in the files" };
                pass.note(format!("sink {} {key} {lack}: {url} stands for its address", reference.kind));
                Ok(Address { url, ..Address::default() })
            }
            None => Err(missing("has no address in its status yet")),
        }
    }
}

fn unreadable(error: ApiError) -> Failure {
    let hint = match error.is_forbidden() {
        true => "; allow it in a ClusterRole labelled duck.knative.dev/addressable=true",
        false => "",
    };
    Failure::retry(NO_ADDRESSABLE, format!("cannot read the sink: {error}{hint}"))
}
