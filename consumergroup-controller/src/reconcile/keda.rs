//! Hands the scaling of groups to KEDA, when it is turned on and installed.

use std::{mem::discriminant, sync::Arc, time::Duration};

use kafka::Connection;
use parking_lot::Mutex;
use shared::{
    Cluster, Failure, Object, Pass, Process,
    api::conditions::{Condition, ConditionStatus},
    cache::{Scope, Store},
    children::Children,
    queue::{self, Notifier, RunsOn},
};

use super::{PREDECESSORS, sync_only_child};
use crate::{
    api::Group,
    resources::{
        LABEL,
        keda::{self, AUTHENTICATION, KedaObjects, SCALED_OBJECT, Scaling},
    },
    settings::{KEDA, Settings},
    status::AUTOSCALER,
};

const DETECT_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Keda {
    cluster: Cluster,
    settings: Settings,
    defaults: String,
    availability: Mutex<Availability>,
    changed: Notifier<()>,
}

#[derive(Clone, Default)]
enum Availability {
    /// Not checked yet. Reconciles wait, because a source that assumed KEDA to be absent would undo its scaling.
    #[default]
    Unknown,
    Absent,
    /// It is installed, but the chart has not granted us its kinds.
    Forbidden,
    Installed(Arc<Installed>),
}

struct Installed {
    watch: Store,
    scaled_objects: Children,
    authentications: Children,
}

impl Keda {
    /// `defaults` names the ConfigMap with the admin's defaults.
    pub(crate) fn start(process: &Process, settings: &Settings, defaults: String) -> Arc<Self> {
        let (cluster, settings) = (process.cluster().clone(), settings.clone());
        let keda = Arc::new(Self {
            cluster,
            settings,
            defaults,
            availability: Mutex::default(),
            changed: Notifier::default(),
        });
        let detector = keda.clone();
        queue::singleton(process, "keda", RunsOn::Leader, move |pass| {
            let keda = detector.clone();
            async move { keda.detect(&pass).await }
        });
        keda
    }

    /// Detects whether KEDA is installed. With the feature off it runs once, to find ScaledObjects left from when it
    /// was on.
    async fn detect(&self, pass: &Pass) -> Result<(), Failure> {
        if self.settings.is_on(pass, KEDA).await? {
            pass.requeue_after(DETECT_INTERVAL);
        }
        let before = self.availability();
        let found = match &before {
            Availability::Installed(known) => known.watch.health().await.map(|()| known.clone()),
            Availability::Unknown | Availability::Absent | Availability::Forbidden => self.watch().await.map(Arc::new),
        };
        let availability = match found {
            Ok(installed) => Availability::Installed(installed),
            Err(error) if error.is_not_found() => Availability::Absent,
            Err(error) if error.is_forbidden() => Availability::Forbidden,
            Err(error) => return Err(error.into()),
        };
        let has_changed = discriminant(&availability) != discriminant(&before);
        *self.availability.lock() = availability;
        if has_changed {
            self.changed.notify(&());
        }
        Ok(())
    }

    async fn watch(&self) -> Result<Installed, shared::ApiError> {
        for kind in [&SCALED_OBJECT, &AUTHENTICATION] {
            self.cluster.discover(&kind.api_version, &kind.name).await?;
        }
        let ours = Scope::default().labelled(format!("{}={}", LABEL.0, LABEL.1));
        // All ScaledObjects are watched: those that Knative left lack our label, and would keep scaling their groups.
        let stores = [(SCALED_OBJECT, Scope::default()), (AUTHENTICATION, ours)];
        let stores = stores.map(|(kind, scope)| Store::start(&self.cluster, kind, scope));
        for store in &stores {
            store.health().await?;
        }
        let watch = stores[0].clone();
        let [scaled_objects, authentications] = stores.map(|it| Children::new(&self.cluster, it, PREDECESSORS));
        Ok(Installed { watch, scaled_objects, authentications })
    }

    fn availability(&self) -> Availability {
        self.availability.lock().clone()
    }

    fn installed(&self, pass: &Pass) -> Result<Option<Arc<Installed>>, Failure> {
        self.changed.subscribe(pass, ());
        match self.availability() {
            Availability::Unknown => Err(Failure::pending()),
            Availability::Absent | Availability::Forbidden => Ok(None),
            Availability::Installed(installed) => Ok(Some(installed)),
        }
    }

    /// How KEDA scales a source or a group, if it does.
    pub(super) async fn scaling(&self, pass: &Pass, object: &Object) -> Result<Option<Scaling>, Failure> {
        if !self.settings.is_on(pass, KEDA).await? || self.installed(pass)?.is_none() {
            return Ok(None);
        }
        self.requested_scaling(pass, object).await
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
            let Some(installed) = self.installed(pass)? else {
                let is_on = self.settings.is_on(pass, KEDA).await?;
                if is_on
                    && matches!(self.availability(), Availability::Forbidden)
                    && self.requested_scaling(pass, group.object).await?.is_some()
                {
                    let remedy = "have the admin set the chart's value rbac.keda";
                    return Err(Failure::stalled(
                        "AutoscalerFailed",
                        format!("the controller may not use KEDA: {remedy}"),
                    ));
                }
                return Ok(disabled(if is_on { "KEDA is not installed" } else { "" }));
            };
            let wanted = match self.scaling(pass, group.object).await? {
                Some(scaling) => Some(keda::build(group, &scaling, connection.clone()?.auth(), placed)?),
                None => None,
            };
            let condition = if wanted.is_some() { Condition::met(AUTOSCALER) } else { disabled("") };
            let (scaled_object, authentication) = match wanted {
                Some(KedaObjects { scaled_object, authentication }) => (Some(scaled_object), authentication),
                None => (None, None),
            };
            sync_only_child(&installed.authentications, pass, group.object, authentication).await?;
            sync_only_child(&installed.scaled_objects, pass, group.object, scaled_object).await?;
            Ok(condition)
        };
        result
            .await
            .unwrap_or_else(|failure: Failure| Condition::failed(AUTOSCALER, &failure.with_reason("AutoscalerFailed")))
    }
}
