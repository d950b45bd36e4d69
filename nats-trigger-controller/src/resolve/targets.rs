//! The Functions and the sink that a trigger calls, and their addresses.

use delivery::{Endpoint, InvalidEndpoint, Policy, Route, SinkLogin};
use shared::{
    ApiError, Failure, Key, Kind, Pass, Process,
    api::destination::{self, Destination, without_user_info},
    cache::Lookup,
    tenancy::Secrets,
};

use super::resolved::{Resolved, Sink};
use crate::{
    api::{Source, Trigger},
    dispatch::{REPLY_LIMIT, TargetId},
    kubeless,
    settings::Flags,
};

pub(super) struct TargetResolver {
    lookup: Lookup,
    sinks: destination::Resolver,
    secrets: Secrets,
    http: delivery::Client,
}

#[derive(Default)]
pub(super) struct ResolvedTargets {
    pub routes: Vec<(TargetId, Route)>,
    pub sink: Option<Sink>,
    pub dead_letter_sink: Option<Sink>,
    pub unresolved: Option<Failure>,
}

impl ResolvedTargets {
    /// Records the failure, and returns an unavailable endpoint. A target without an address keeps its subscription, so
    /// that its messages are counted, retried or kept.
    fn record_unresolved(&mut self, failure: Failure) -> Endpoint {
        let endpoint = Endpoint::unavailable(&failure.message);
        // A transient failure comes first, because it is the one that needs another pass.
        if self.unresolved.as_ref().is_none_or(|first| failure.is_transient() && !first.is_transient()) {
            self.unresolved = Some(failure);
        }
        endpoint
    }

    /// The resolved sink. After a transient failure, it keeps its previous address.
    fn sink_or_previous(&mut self, path: &str, now: Result<Sink, Failure>, before: Option<&Sink>) -> Sink {
        now.unwrap_or_else(|mut failure| {
            failure.message = format!("{path}: {}", failure.message);
            let kept = before.filter(|_| failure.is_transient()).cloned();
            let endpoint = self.record_unresolved(failure);
            kept.unwrap_or(Sink { uri: None, endpoint })
        })
    }
}

impl TargetResolver {
    pub(super) fn new(process: &Process, flags: &Flags, secrets: Secrets) -> Self {
        let lookup = Lookup::new(process.cluster());
        let sinks = destination::Resolver::new(process.cluster(), &lookup, flags.sinks.clone());
        let http = delivery::Client::within(flags.network.for_tenants());
        Self { sinks: sinks.calling_from(process.namespace()), lookup, secrets, http }
    }

    pub(super) async fn find(
        &self,
        pass: &Pass,
        namespace: &str,
        trigger: &Trigger,
        before: Option<&Resolved>,
        admit: impl FnOnce(usize) -> Result<(), Failure>,
    ) -> Result<ResolvedTargets, Failure> {
        let mut found = ResolvedTargets::default();
        if let Some(sink) = &trigger.sink {
            let before = before.and_then(|before| before.sink.as_ref());
            let (path, now) = match self.login(pass, namespace, trigger.sink_secret.as_deref()).await {
                Ok(login) => ("spec.sink", self.sink(pass, namespace, sink, &login).await),
                Err(failure) => ("spec.sinkSecretRef", Err(failure)),
            };
            found.sink = Some(found.sink_or_previous(path, now, before));
        }
        if let Some(sink) = &trigger.dead_letter_sink {
            let before = before.and_then(|before| before.dead_letter_sink.as_ref());
            let now = self.sink(pass, namespace, sink, &SinkLogin::default()).await;
            found.dead_letter_sink = Some(found.sink_or_previous("spec.delivery.deadLetterSink", now, before));
        }
        let dead_letter_sink = found.dead_letter_sink.as_ref().map(|sink| sink.endpoint.clone());
        let response_limit =
            if matches!(trigger.source, Source::Subject { reply: true, .. }) { REPLY_LIMIT } else { 0 };
        let route = |sink, policy| Route { sink, dead_letter_sink: dead_letter_sink.clone(), policy, response_limit };

        let functions = match &trigger.functions {
            Some(selector) => self.lookup.select(pass, &kubeless::FUNCTION, namespace, selector).await,
            None => Ok(Vec::new()),
        };
        // A cluster without the CRD has no Functions.
        let functions = functions.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) });
        let mut functions = functions.map_err(unreadable)?;
        functions.retain(|function| !function.deleting);
        // Check the quota before reading the Services, as watching each of them takes memory too.
        admit(functions.len() + usize::from(found.sink.is_some()))?;
        for function in &functions {
            let endpoint =
                self.function(pass, &function.key).await?.unwrap_or_else(|failure| found.record_unresolved(failure));
            let timeout = if trigger.has_timeout { trigger.policy.timeout } else { kubeless::call_timeout(function) };
            let target = TargetId::Function(function.key.name.clone());
            found.routes.push((target, route(endpoint, Policy { timeout, ..trigger.policy })));
        }
        if let Some(sink) = &found.sink {
            found.routes.push((TargetId::Sink, route(sink.endpoint.clone(), trigger.policy)));
        }
        Ok(found)
    }

    /// A Function's endpoint. The outer error fails the whole trigger; the inner one affects only this Function.
    async fn function(&self, pass: &Pass, key: &Key) -> Result<Result<Endpoint, Failure>, Failure> {
        let lacks = |what: &str| Failure::stalled("NoService", format!("Function {} has no {what}", key.name));
        let service = self.lookup.get(pass, &Kind::SERVICE, key).await.map_err(unreadable)?;
        let port = service.ok_or_else(|| lacks("Service of its name"));
        let port = port.and_then(|service| kubeless::first_port(&service).ok_or_else(|| lacks("port in its Service")));
        let host = match self.sinks.allowed_service_host(pass, key).await {
            Err(failure) if failure.is_transient() => return Err(failure),
            host => host.map_err(|it| Failure::stalled(it.reason, format!("Function {}: {}", key.name, it.message))),
        };
        Ok(port.and_then(|port| {
            let url = format!("http://{}:{port}", host?);
            self.http.endpoint(&url, None).map_err(|error| lacks(&format!("usable address: {error}")))
        }))
    }

    async fn login(&self, pass: &Pass, namespace: &str, secret: Option<&str>) -> Result<SinkLogin, Failure> {
        let Some(name) = secret else { return Ok(SinkLogin::default()) };
        let unusable = |fault: &str| Failure::stalled(SinkLogin::INVALID, format!("Secret {name} {fault}"));
        let data =
            self.secrets.get(pass, &Key::new(namespace, name)).await?.ok_or_else(|| unusable("does not exist"))?;
        SinkLogin::from_secret(&data).map_err(|fault| unusable(&format!("is not usable: {fault}")))
    }

    async fn sink(
        &self,
        pass: &Pass,
        namespace: &str,
        destination: &Destination,
        login: &SinkLogin,
    ) -> Result<Sink, Failure> {
        let address = self.sinks.resolve(pass, namespace, destination).await?;
        let endpoint = self.http.endpoint_with_login(&address.url, address.ca_certs.as_deref(), login);
        let endpoint = endpoint.map_err(|error| {
            let reason = match error {
                InvalidEndpoint::Local(_) => destination::Resolver::NOT_ALLOWED,
                InvalidEndpoint::Identity(_) => SinkLogin::INVALID,
                InvalidEndpoint::Certificates(_) if address.ca_certs.is_none() => SinkLogin::INVALID,
                _ => "NoAddressable",
            };
            Failure::stalled(reason, error.to_string())
        })?;
        Ok(Sink { uri: Some(without_user_info(address.url)), endpoint })
    }
}

fn unreadable(error: ApiError) -> Failure {
    Failure::retry(Failure::INTERNAL, format!("cannot read Functions and their Services: {error}"))
}
