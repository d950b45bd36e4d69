//! What a reconciler's failures leave on its object. Table tests cannot show this, as a preview reports no waits.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::{Outcome, Reconciler, start};
use crate::{
    Cluster, Failure, Key, Kind, Object, Pass,
    api::conditions::{Condition, NoFields, READY, Status},
    cache::{Scope, Store},
    client::leader::Leadership,
    preview::server::Server,
    process,
};

const KIND: Kind = Kind::new("example.weir.dev/v1", "Example", "examples");

#[derive(Default, Serialize, Deserialize)]
struct Fields {
    kept: bool,
}

/// Writes to an outdated version of an object, unless its own object has the annotation `calm`.
struct Conflicting(Cluster, Object);

impl Reconciler for Conflicting {
    type Spec = NoFields;
    type Status = Fields;

    const CONDITIONS: &'static [&'static str] = &[];

    async fn reconcile(&self, _: &Pass, object: &Arc<Object>, _: NoFields) -> Result<Outcome<Fields>, Failure> {
        if !object.annotations.contains_key("calm") {
            self.0.set(&Kind::CONFIG_MAP, &self.1, &[("/data", json!({}))]).await?;
        }
        Ok(Outcome::new(Fields { kept: true }, [Condition::met(READY)]))
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_conflict_shows_once_it_lasts_and_costs_one_write() {
    let server = Server::new(&[], None);
    let cluster = Cluster::new(server.client(), Leadership::uncontested());
    let object = json!({"metadata": {"name": "a"}, "status": {"kept": true}});
    let created = cluster.create(&KIND, "ns", &object).await.unwrap();
    let outdated = cluster.create(&Kind::CONFIG_MAP, "ns", &object).await.unwrap();
    cluster.annotate(&Kind::CONFIG_MAP, &outdated, "newer", "").await.unwrap();
    let (process, _events) = process::preview::process(cluster.clone(), "test", "system".into(), "test".into());
    let store = Store::load(&cluster, KIND, Scope::default()).await;
    start(&process, &store, Conflicting(cluster.clone(), outdated));

    let before = server.storage().version();
    let after = async |seconds| {
        sleep(Duration::from_secs(seconds)).await;
        let status = Status::<Fields>::of(&store.peek(&Key::new("ns", "a")).unwrap());
        let reason = status.condition(READY).map(|ready| ready.reason.clone());
        (reason, status.fields.kept, server.storage().version() - before)
    };
    assert_eq!(after(9).await, (None, true, 0));
    assert_eq!(after(2).await, (Some("WriteConflict".into()), true, 1));
    assert_eq!(after(600).await, (Some("WriteConflict".into()), true, 1));

    cluster.annotate(&KIND, &store.peek(&created.key).unwrap(), "calm", "").await.unwrap();
    assert_eq!(after(1).await, (Some(String::new()), true, 3));
}
