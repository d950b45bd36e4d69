//! The requests that the API server has logged: everyone's writes, and the reads of service accounts.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde_json::Value;

use crate::Json;

/// The requests that came from one moment on.
pub struct Audit {
    log: PathBuf,
    offset: u64,
    since: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiRequest {
    pub user: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural, with the subresource if there is one: `deployments/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// The path and query, which show a list's selectors.
    pub uri: String,
    pub code: u16,
}

impl ApiRequest {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

impl Audit {
    pub(super) fn from_now(log: &Path) -> Self {
        let offset = fs::metadata(log).expect("the API server keeps an audit log").len();
        Self { log: log.into(), offset, since: Timestamp::now() }
    }

    /// The writes of a user, refused ones included. See [`crate::Release::user`].
    pub fn writes(&self, user: &str) -> Vec<ApiRequest> {
        self.requests().into_iter().filter(|request| request.user == user && request.is_write()).collect()
    }

    /// The writes of a user in one namespace, which leaves out other tests' objects and a shared release's Lease.
    pub fn writes_in(&self, user: &str, namespace: &str) -> Vec<ApiRequest> {
        self.writes(user).into_iter().filter(|request| request.namespace == namespace).collect()
    }

    pub fn reads(&self, user: &str) -> Vec<ApiRequest> {
        self.requests().into_iter().filter(|request| request.user == user && !request.is_write()).collect()
    }

    pub fn requests(&self) -> Vec<ApiRequest> {
        let (mut log, mut bytes) = (File::open(&self.log).expect("the cluster runs"), Vec::new());
        log.seek(SeekFrom::Start(self.offset)).and_then(|_| log.read_to_end(&mut bytes)).expect("the log is readable");
        // The first and the last line may be incomplete.
        let events = bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
        // A request is logged when it ends, so a test can see a write's effect before the log has the write.
        let is_new = |event: &Value| event["requestReceivedTimestamp"].text().parse().is_ok_and(|at| self.since <= at);
        // A watch is logged twice, and counts when it starts.
        let counts = |event: &Value| event["verb"] != "watch" || event["stage"] == "ResponseStarted";
        events.filter(is_new).filter(counts).map(request).collect()
    }
}

fn request(event: Value) -> ApiRequest {
    let object = &event["objectRef"];
    let resource: Vec<_> = ["resource", "subresource"].iter().filter_map(|field| object[field].as_str()).collect();
    ApiRequest {
        user: event["user"]["username"].text().into(),
        verb: event["verb"].text().into(),
        resource: resource.join("/"),
        namespace: object["namespace"].text().into(),
        name: object["name"].text().into(),
        uri: event["requestURI"].text().into(),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use jiff::Timestamp;
    use serde_json::json;

    use super::Audit;

    #[test]
    fn a_request_that_came_earlier_and_is_logged_later_does_not_count() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        let audit = Audit::from_now(log.path());
        for (name, received) in [("earlier", Timestamp::UNIX_EPOCH), ("later", Timestamp::now())] {
            let event = json!({"verb": "patch", "objectRef": {"name": name}, "requestReceivedTimestamp": received});
            writeln!(log, "{event}").unwrap();
        }
        assert_eq!(Vec::from_iter(audit.requests().into_iter().map(|request| request.name)), ["later"]);
    }
}
