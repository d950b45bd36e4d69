//! The admin's ConfigMaps, read live. A missing one reads as empty.

use std::sync::Arc;

use shared::{Failure, Key, Kind, Object, Pass, Process, api::knative, cache::Lookup};

use crate::api::Strings;

const KAFKA_FEATURES: &str = "config-kafka-features";

/// A flag of `config-kafka-features`, in its present and its older spelling.
pub(crate) struct Feature([&'static str; 2]);

pub(crate) const KEDA: Feature = Feature(["controller-autoscaler-keda", "controller.autoscaler"]);
pub(crate) const RATE_LIMITER: Feature = Feature(["dispatcher-rate-limiter", "dispatcher.rate-limiter"]);

#[derive(Clone)]
pub(crate) struct Settings {
    lookup: Lookup,
    namespace: String,
}

impl Settings {
    pub(crate) fn new(process: &Process) -> Self {
        Self { lookup: Lookup::per_namespace(process.cluster()), namespace: process.namespace().to_owned() }
    }

    pub(crate) async fn config_map(&self, pass: &Pass, name: &str) -> Result<Option<Arc<Object>>, Failure> {
        Ok(self.lookup.get(pass, &Kind::CONFIG_MAP, &Key::new(&self.namespace, name)).await?)
    }

    pub(crate) async fn data(&self, pass: &Pass, name: &str) -> Result<Strings, Failure> {
        self.config_map(pass, name).await?.map_or(Ok(Strings::new()), |map| map.parse("data"))
    }

    pub(crate) async fn is_on(&self, pass: &Pass, feature: Feature) -> Result<bool, Failure> {
        let features = self.config_map(pass, KAFKA_FEATURES).await?;
        Ok(feature.0.iter().any(|flag| knative::is_enabled(features.as_deref(), flag)))
    }

    pub(crate) async fn uses_oidc(&self, pass: &Pass) -> Result<bool, Failure> {
        Ok(knative::is_enabled(self.config_map(pass, knative::FEATURES).await?.as_deref(), knative::oidc::FEATURE))
    }
}
