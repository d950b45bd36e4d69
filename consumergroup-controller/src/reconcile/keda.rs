//! Hands the scaling of groups to KEDA, when it is turned on and installed.

use kafka::Connection;
use shared::{
    ApiError, Cluster, Failure, Object, Pass,
    api::conditions::{Condition, ConditionStatus},
    cache::Scope,
    children::{Children, OptionalKind},
};

use super::PREDECESSORS;
use crate::{
    api::Group,
    resources::{
        self,
        keda::{self, AUTHENTICATION, KedaObjects, SCALED_OBJECT, Scaling},
    },
    settings::{KEDA, Settings},
    status::AUTOSCALER,
};

pub(crate) struct Keda {
    settings: Settings,
    defaults: String,
    scaled_objects: OptionalKind,
    authentications: OptionalKind,
}

impl Keda {
    /// `defaults` names the ConfigMap with the admin's defaults.
    pub(crate) fn new(cluster: &Cluster, settings: &Settings, defaults: String) -> Self {
        // All ScaledObjects are watched: those that Knative left lack our label, and would keep scaling their groups.
        let scaled_objects = OptionalKind::new(cluster, SCALED_OBJECT, Scope::default(), PREDECESSORS);
        let authentications = OptionalKind::new(cluster, AUTHENTICATION, resources::labelled(), PREDECESSORS);
        Self { settings: settings.clone(), defaults, scaled_objects, authentications }
    }

    /// The ScaledObjects and the TriggerAuthentications. With the feature off, some may be left from when it was on.
    async fn children(&self, pass: &Pass, is_on: bool) -> Result<(Children, Children), ApiError> {
        Ok(match is_on {
            true => (self.scaled_objects.get(pass).await?, self.authentications.get(pass).await?),
            false => (self.scaled_objects.last_known(pass).await?, self.authentications.last_known(pass).await?),
        })
    }

    /// How KEDA scales a source or a group, if it does.
    pub(super) async fn scaling(&self, pass: &Pass, object: &Object) -> Result<Option<Scaling>, Failure> {
        if !self.settings.is_on(pass, KEDA).await? {
            return Ok(None);
        }
        match self.children(pass, true).await {
            Ok(_) => self.requested_scaling(pass, object).await,
            Err(error) if error.is_inaccessible() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn requested_scaling(&self, pass: &Pass, object: &Object) -> Result<Option<Scaling>, Failure> {
        Ok(Scaling::new(self.settings.data(pass, &self.defaults).await?, &object.annotations))
    }

    pub(super) async fn reconcile(
        &self,
        pass: &Pass,
        group: &Group<'_>,
        connection: &Result<Connection, Failure>,
        placed: bool,
    ) -> Condition {
        let result = async {
            let disabled = |message| Condition::new(AUTOSCALER, ConditionStatus::True, "AutoscalerDisabled", message);
            let is_on = self.settings.is_on(pass, KEDA).await?;
            let scaling = if is_on { self.requested_scaling(pass, group.object).await? } else { None };
            let (scaled_objects, authentications) = match self.children(pass, is_on).await {
                Err(error) if error.is_forbidden() && scaling.is_some() => {
                    let message = "the controller may not use KEDA: have the admin set the chart's value rbac.keda";
                    return Err(Failure::stalled("AutoscalerFailed", message));
                }
                Err(error) if error.is_inaccessible() => {
                    return Ok(disabled(if is_on { "KEDA is not installed" } else { "" }));
                }
                children => children?,
            };
            let wanted = match scaling {
                Some(scaling) => Some(keda::build(group, &scaling, connection.clone()?.auth(), placed)?),
                None => None,
            };
            let condition = if wanted.is_some() { Condition::met(AUTOSCALER) } else { disabled("") };
            let (scaled_object, authentication) = match wanted {
                Some(KedaObjects { scaled_object, authentication }) => (Some(scaled_object), authentication),
                None => (None, None),
            };
            authentications.ensure_only(pass, group.object, authentication).await?;
            scaled_objects.ensure_only(pass, group.object, scaled_object).await?;
            Ok(condition)
        };
        result
            .await
            .unwrap_or_else(|failure: Failure| Condition::failed(AUTOSCALER, &failure.with_reason("AutoscalerFailed")))
    }
}
