//! Resolves the connections of ConsumerGroups, and caches the last of each: a group's offsets must be saved just when
//! its Secret is gone, as after `kubectl delete -f`.

use std::{collections::HashMap, sync::Arc};

use kafka::{Connection, Connector};
use parking_lot::Mutex;
use shared::{Failure, Object, Pass};

use crate::api::{Auth, Configs, ConsumerSpec};

/// What a connection was allowed for: the servers and the group, the credentials, and the topics.
type ConnectionKey = (Configs, Option<Auth>, Vec<String>);

pub(crate) struct Connections {
    connector: Arc<Connector>,
    /// By the group's UID.
    last: Mutex<HashMap<String, (ConnectionKey, Connection)>>,
}

fn connection_key(spec: &ConsumerSpec) -> ConnectionKey {
    (spec.configs.clone(), spec.auth.clone(), spec.topics.clone())
}

impl Connections {
    pub(crate) fn new(connector: Arc<Connector>) -> Self {
        Self { connector, last: Mutex::default() }
    }

    pub(super) async fn resolve(
        &self,
        pass: &Pass,
        group: &Object,
        servers: Vec<String>,
        spec: &ConsumerSpec,
    ) -> Result<Connection, Failure> {
        let connection =
            self.connector.resolve_for(pass, &group.key.namespace, servers, spec.auth(), &spec.topics).await?;
        if spec.auth.is_some() {
            self.last.lock().insert(group.uid.clone(), (connection_key(spec), connection.clone()));
        }
        Ok(connection)
    }

    /// The `resolved` connection or, if only its Secret fails, the cached one for the same [`ConnectionKey`].
    pub(super) fn or_last(
        &self,
        resolved: Result<Connection, Failure>,
        group: &Object,
        spec: &ConsumerSpec,
    ) -> Result<Connection, Failure> {
        resolved.or_else(|failure| match self.last.lock().get(&group.uid) {
            Some((key, last)) if failure.reason == Connector::AUTH_SECRET && *key == connection_key(spec) => {
                Ok(last.clone())
            }
            _ => Err(failure),
        })
    }

    pub(super) fn forget(&self, group: &Object) {
        self.last.lock().remove(&group.uid);
    }
}
