//! Loads the scheduling policy. The last good one is kept on the StatefulSet, so that it outlives the process.

use std::{collections::BTreeMap, time::Duration};

use shared::{Failure, Kind, Object, Pass, Process};

use super::config::PoolFlags;
use crate::{
    api::{Strings, stored},
    metrics,
    scheduler::Policy,
    settings::Settings,
};

pub(super) const ANNOTATION: &str = "weir.dev/last-good-policy";

/// The data of each ConfigMap that has any, by its role.
pub(super) type Sources = BTreeMap<String, Strings>;

type Read = fn(&mut Policy, &Strings) -> Result<(), Vec<String>>;

/// The policy in force, and the data to save as the last good one if that differs from the annotation on `set`.
pub(super) async fn load(
    process: &Process,
    pass: &Pass,
    settings: &Settings,
    flags: &PoolFlags,
    set: &Object,
) -> Result<(Policy, Option<Sources>), Failure> {
    let kept: Sources = stored(&set.annotations, ANNOTATION).unwrap_or_default();
    let (mut policy, mut good) = (Policy::default(), Sources::new());
    let roles: [(_, _, Read); 2] = [
        ("scheduler", &flags.scheduler_config, Policy::read_scheduler),
        ("descheduler", &flags.descheduler_config, Policy::read_descheduler),
    ];
    for (role, name, read) in roles {
        let map = settings.config_map(pass, name).await?;
        let mut data: Strings = map.as_ref().map_or(Ok(Strings::new()), |map| map.parse("data"))?;
        data.retain(|key, _| key == "predicates" || key == "priorities");
        let errors = read(&mut policy, &data).err().unwrap_or_default();
        metrics::POLICY_ERRORS.with_label_values(&[role]).set(errors.len() as i64);
        if let Some(map) = map.filter(|_| !errors.is_empty()) {
            let message = format!("the last good policy stays in force: {}", errors.join("; "));
            if process.events().warning(&Kind::CONFIG_MAP, &map, "InvalidPolicy", &message) {
                tracing::warn!(config_map = name, "{message}");
            }
            // Warnings are limited to one a minute, and a second bad edit must be reported too.
            pass.requeue_after(Duration::from_secs(61));
            data = kept.get(role).cloned().unwrap_or_default();
            _ = read(&mut policy, &data);
        }
        if !data.is_empty() {
            good.insert(role.to_owned(), data);
        }
    }
    Ok((policy, (good != kept).then_some(good)))
}
