//! The answer to a batch, in which a sink may name the events that failed, as a function of AWS Lambda does.

use std::collections::HashMap;

use http::StatusCode;
use serde::Deserialize;

use crate::Response;

/// How many bytes of the answer to a batch are read.
pub(crate) const ANSWER_LIMIT: usize = 256 * 1024;
const MEMBER: &[u8] = b"batchItemFailures";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BatchAnswer {
    batch_item_failures: Option<Vec<ItemFailure>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ItemFailure {
    item_identifier: String,
    status: Option<u16>,
}

/// The status of each event that a 2xx answer names as failed, by id. An error means that all may have failed.
pub(crate) fn failed_items(response: &Response) -> Result<HashMap<String, StatusCode>, &'static str> {
    if !response.body.windows(MEMBER.len()).any(|window| window == MEMBER) {
        // The list may be in the part that did not arrive.
        return if response.complete { Ok(HashMap::new()) } else { Err("broke off, or is larger than 256 KiB") };
    }
    let answer: BatchAnswer = serde_json::from_slice(&response.body)
        .map_err(|_| r#"is not of the form {"batchItemFailures": [{"itemIdentifier": "<id>"}]}"#)?;
    let item = |ItemFailure { item_identifier, status }| match StatusCode::from_u16(status.unwrap_or(500)) {
        Ok(status) if status.is_client_error() || status.is_server_error() => Ok((item_identifier, status)),
        _ => Err("gives a failed item a status that is not from 400 to 599"),
    };
    answer.batch_item_failures.into_iter().flatten().map(item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_is_understood_lets_events_pass() {
        for (body, complete, expected) in [
            ("", true, Some(vec![])),
            ("OK", true, Some(vec![])),
            (r#"{"batchItemFailures": null}"#, true, Some(vec![])),
            (r#"{"batchItemFailures": []}"#, true, Some(vec![])),
            (r#"{"batchItemFailures": [{"itemIdentifier": "a"}]}"#, true, Some(vec![("a", 500)])),
            (r#"{"batchItemFailures": [{"itemIdentifier": "a", "status": 422}]}"#, true, Some(vec![("a", 422)])),
            (r#"{"batchItemFailures": [{"itemIdentifier": "a", "status": 200}]}"#, true, None),
            (r#"{"batchItemFailures": [{"id": "a"}]}"#, true, None),
            (r#"{"batchItemFailures": ["a"]}"#, true, None),
            (r#"{"batchItemFailures": [{"itemIdent"#, false, None),
            ("{", false, None),
        ] {
            let response =
                Response { status: StatusCode::OK, headers: Default::default(), body: body.into(), complete };
            let items = failed_items(&response).ok();
            let items = items.as_ref().map(|it| Vec::from_iter(it.iter().map(|(id, status)| (&**id, status.as_u16()))));
            assert_eq!(items, expected, "{body}");
        }
    }
}
