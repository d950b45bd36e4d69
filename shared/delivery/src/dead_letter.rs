//! Dead letters that are kept in a broker: the original message, with its origin and cause in further headers.

use crate::{Failure, Filter, check_request_id};

/// What the names of those headers begin with.
pub const HEADER_PREFIX: &str = "weir-dead-letter-";
/// The object that gave the message up, as `<kind>/<namespace>/<name>`. A redrive takes only its own.
pub const OWNER: &str = "weir-dead-letter-owner";
/// When it was given up, in RFC 3339.
pub const TIME: &str = "weir-dead-letter-time";
pub const CAUSE: &str = "weir-dead-letter-cause";
/// The sink's HTTP status, if it gave one.
pub const STATUS: &str = "weir-dead-letter-status";
pub const ATTEMPTS: &str = "weir-dead-letter-attempts";

/// The annotations of a redrive, and the one that sets an event aside.
pub const REDRIVE_ID: &str = "weir.dev/redrive-id";
pub const REDRIVE_FILTER: &str = "weir.dev/redrive-filter";
pub const REDRIVE_RATE: &str = "weir.dev/redrive-rate";
pub const SKIP: &str = "weir.dev/skip";
/// The most positions in [`SKIP`].
pub const MAX_SKIPPED: usize = 100;

const DEFAULT_REDRIVE_RATE: f64 = 100.0;

/// The headers that every broker's dead letters have. No value has a control character.
pub fn headers(owner: &str, failure: &Failure, attempts: u32) -> Vec<(&'static str, String)> {
    let cause = failure.with_answer().replace(char::is_control, " ");
    let time = jiff::Timestamp::now().to_string();
    let mut headers = vec![(OWNER, owner.to_owned()), (TIME, time), (CAUSE, cause), (ATTEMPTS, attempts.to_string())];
    headers.extend(failure.response().map(|response| (STATUS, response.status.as_str().to_owned())));
    headers
}

/// A request to deliver an object's dead letters again.
pub struct Redrive {
    pub id: String,
    pub filter: Filter,
    /// Dead letters in a second.
    pub rate: f64,
}

impl Redrive {
    /// Reads the annotations through `get`. An error is the annotation's name, and its fault.
    pub fn parse<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Option<Self>, (&'static str, String)> {
        let get = |name| get(name).map(str::trim).filter(|text| !text.is_empty());
        let filter = get(REDRIVE_FILTER).map(Filter::cesql).transpose().map_err(|fault| (REDRIVE_FILTER, fault))?;
        let rate = get(REDRIVE_RATE).map(parse_rate).transpose().map_err(|fault| (REDRIVE_RATE, fault))?;
        let Some(id) = get(REDRIVE_ID) else { return Ok(None) };
        check_request_id(id).map_err(|fault| (REDRIVE_ID, fault))?;
        Ok(Some(Self {
            id: id.to_owned(),
            filter: filter.unwrap_or_default(),
            rate: rate.unwrap_or(DEFAULT_REDRIVE_RATE),
        }))
    }
}

/// Reads a number of events in a second.
pub fn parse_rate(text: &str) -> Result<f64, String> {
    let rate = text.trim().parse().ok().filter(|rate| (0.001..=1e7).contains(rate));
    rate.ok_or_else(|| "must be a number of events a second, from 0.001 to 10000000".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_annotation_is_named() {
        for (name, value, expected) in [
            (REDRIVE_FILTER, " ", Ok(100.0)),
            (REDRIVE_RATE, " 2.5 ", Ok(2.5)),
            (REDRIVE_RATE, "0", Err(REDRIVE_RATE)),
            (REDRIVE_RATE, "NaN", Err(REDRIVE_RATE)),
            (REDRIVE_FILTER, "type =", Err(REDRIVE_FILTER)),
            (REDRIVE_ID, "two words", Err(REDRIVE_ID)),
        ] {
            let get = |asked: &str| (asked == name).then_some(value).or((asked == REDRIVE_ID).then_some("fix-1"));
            let redrive = Redrive::parse(get).map(|redrive| redrive.unwrap().rate).map_err(|(name, _)| name);
            assert_eq!(redrive, expected, "{value}");
        }
        assert!(Redrive::parse(|_| None).unwrap().is_none());
    }
}
