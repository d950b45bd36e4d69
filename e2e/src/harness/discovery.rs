//! Finds the URL of a kind, as `kubectl` does.

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    api::{Api, Failure},
    json::Json,
};

#[derive(Clone)]
pub(super) struct Resource {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    pub(super) fn collection(&self, namespace: &str) -> String {
        let scope = if self.namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        format!("{}{scope}/{}", root(&self.api_version), self.plural)
    }

    fn is_called(&self, name: &str) -> bool {
        let (name, group) = name.split_once('.').unwrap_or((name, ""));
        let in_group = group.is_empty() || self.api_version.split('/').next() == Some(group);
        in_group && (self.kind.eq_ignore_ascii_case(name) || self.plural == name)
    }
}

/// What the API server serves, read again when something is not found.
#[derive(Default)]
pub(super) struct Discovery(Mutex<Vec<Resource>>);

impl Discovery {
    /// `name` is a kind or a plural, with `.<group>` where it is ambiguous.
    pub(super) async fn by_name(&self, api: &Api, name: &str) -> Result<Resource, Failure> {
        self.find(api, name, |resource| resource.is_called(name)).await
    }

    pub(super) async fn of(&self, api: &Api, object: &Value) -> Result<Resource, Failure> {
        let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
        self.find(api, &format!("{api_version} {kind}"), |it| it.api_version == api_version && it.kind == kind).await
    }

    async fn find(&self, api: &Api, name: &str, wanted: impl Fn(&Resource) -> bool) -> Result<Resource, Failure> {
        let among = |resources: &[Resource]| resources.iter().find(|resource| wanted(resource)).cloned();
        if let Some(known) = among(&self.0.lock()) {
            return Ok(known);
        }
        // Not through the shared list, which another test may replace with an older one at any moment.
        let served = served(api).await?;
        let found = among(&served);
        *self.0.lock() = served;
        found.ok_or_else(|| Failure { code: 400, message: format!("the server has no resource {name}") })
    }
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// The core group comes first, and within a group the preferred version.
async fn served(api: &Api) -> Result<Vec<Resource>, Failure> {
    let groups = api.get("/apis").await?;
    let versions = groups["groups"].items().iter().flat_map(|group| group["versions"].items());
    let mut api_versions = vec!["v1"];
    api_versions.extend(versions.map(|version| version["groupVersion"].text()));
    let mut resources = Vec::new();
    for api_version in api_versions {
        // A group may go between the two requests.
        let list = api.get(&root(api_version)).await.unwrap_or_default();
        resources.extend(list["resources"].items().iter().filter(|it| !it["name"].text().contains('/')).map(|it| {
            Resource {
                api_version: api_version.into(),
                kind: it["kind"].text().into(),
                plural: it["name"].text().into(),
                namespaced: it["namespaced"] == true,
            }
        }));
    }
    Ok(resources)
}
