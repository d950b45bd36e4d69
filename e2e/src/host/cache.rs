//! A live copy of all objects of one kind.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use crate::{api::Api, json::Json};

/// Objects by namespace and name.
pub(super) type Objects = BTreeMap<(String, String), Arc<Value>>;

#[derive(Clone)]
pub(super) struct Cache(watch::Receiver<Objects>);

impl Cache {
    /// Follows a collection such as `/api/v1/pods`, also across restarts of the API server.
    pub(super) fn watch(api: &Api, collection: &str) -> Self {
        let collection = collection.to_owned();
        let (api, (objects, cache)) = (api.clone(), watch::channel(Objects::new()));
        tokio::spawn(async move {
            loop {
                if let Err(error) = follow(&api, &collection, &objects).await {
                    eprintln!("watching {collection}: {error:#}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        });
        Self(cache)
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.0.borrow().get(&(namespace.into(), name.into())).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Value>> {
        self.0.borrow().values().cloned().collect()
    }

    pub(super) async fn changed(&mut self) {
        self.0.changed().await.expect("the watch never ends");
    }
}

async fn follow(api: &Api, collection: &str, objects: &watch::Sender<Objects>) -> Result<()> {
    let key = |object: &Value| (object.namespace().to_owned(), object.name().to_owned());
    let list = api.get(collection).await?;
    objects.send_replace(list["items"].items().iter().map(|item| (key(item), Arc::new(item.clone()))).collect());

    let path = format!("{collection}?watch=true&resourceVersion={}", list["metadata"]["resourceVersion"].text());
    let stream = api.client.request_stream(http::Request::get(path).body(Vec::new())?).await?;
    let mut lines = std::pin::pin!(stream.lines());
    while let Some(line) = lines.try_next().await? {
        let mut event: Value = serde_json::from_str(&line)?;
        let object = event["object"].take();
        match event["type"].text() {
            "ADDED" | "MODIFIED" => objects.send_modify(|all| drop(all.insert(key(&object), Arc::new(object)))),
            "DELETED" => objects.send_modify(|all| drop(all.remove(&key(&object)))),
            _ => bail!("{}", object["message"]),
        }
    }
    Ok(())
}
