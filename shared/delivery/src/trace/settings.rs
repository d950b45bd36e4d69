//! The `OTEL_*` variables of the exporter. The SDK reads those of the sampler, the resource and the queue.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

const PROTOCOL: &str = "http/protobuf";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Settings {
    pub(super) url: String,
    pub(super) headers: HeaderMap,
    /// A file of further authorities.
    pub(super) certificate: Option<String>,
    pub(super) timeout: Duration,
}

impl Settings {
    /// Reads the variables through `get`. `None` if tracing is off. No error quotes a header.
    pub(super) fn read(get: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let get = |name: &str| get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let for_traces = |option: &str| get(&format!("OTEL_EXPORTER_OTLP_TRACES_{option}"));
        let for_all = |option: &str| get(&format!("OTEL_EXPORTER_OTLP_{option}"));
        let option = |option: &str| for_traces(option).or_else(|| for_all(option));

        let base = || for_all("ENDPOINT").map(|base| format!("{}/v1/traces", base.trim_end_matches('/')));
        let is_disabled = get("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let Some(url) = for_traces("ENDPOINT").or_else(base).filter(|_| !is_disabled) else { return Ok(None) };
        match get("OTEL_TRACES_EXPORTER").map(|names| names.to_ascii_lowercase()).as_deref() {
            Some("none") => return Ok(None),
            Some(names) if !names.split(',').any(|name| name.trim() == "otlp") => {
                return Err(format!("OTEL_TRACES_EXPORTER is {names}, and only otlp is supported"));
            }
            _ => {}
        }
        if let Some(other) = option("PROTOCOL").filter(|protocol| !protocol.eq_ignore_ascii_case(PROTOCOL)) {
            return Err(format!(
                "OTEL_EXPORTER_OTLP_PROTOCOL is {other}, and only {PROTOCOL} is supported, usually on port 4318"
            ));
        }
        let timeout = match option("TIMEOUT").map(|text| text.parse::<u32>()) {
            None => DEFAULT_TIMEOUT,
            // Zero stands for no limit.
            Some(Ok(millis)) => Duration::from_millis(if millis == 0 { u32::MAX } else { millis }.into()),
            Some(Err(_)) => return Err("OTEL_EXPORTER_OTLP_TIMEOUT is not a number of milliseconds".into()),
        };
        let list = option("HEADERS").unwrap_or_default();
        let headers = list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect::<Option<_>>();
        let headers = headers.ok_or("OTEL_EXPORTER_OTLP_HEADERS is not of the form name=value,name=value")?;
        Ok(Some(Self { url, headers, certificate: option("CERTIFICATE"), timeout }))
    }
}

fn header(pair: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = pair.split_once('=')?;
    let mut value = HeaderValue::try_from(Vec::from_iter(percent_decode_str(value.trim()))).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<Option<Settings>, String> {
        let set = [(name, value), ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://c:4318/")];
        Settings::read(|asked| set.iter().find(|(name, _)| *name == asked).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn the_variables_say_whether_and_where_spans_go() {
        let default = Ok(Some("http://c:4318/v1/traces"));
        for (name, value, expected) in [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", default),
            ("OTEL_TRACES_EXPORTER", "console, otlp", default),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://t/own", Ok(Some("https://t/own"))),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "", Ok(None)),
            ("OTEL_SDK_DISABLED", "TRUE", Ok(None)),
            ("OTEL_TRACES_EXPORTER", "none", Ok(None)),
            ("OTEL_TRACES_EXPORTER", "zipkin", Err("only otlp")),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc", Err("is grpc, and only http/protobuf")),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s", Err("milliseconds")),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer secret", Err("name=value")),
            ("OTEL_EXPORTER_OTLP_HEADERS", "a=secret%0A", Err("name=value")),
        ] {
            match (read(name, value), expected) {
                (Ok(read), Ok(url)) => assert_eq!(read.map(|it| it.url).as_deref(), url, "{name}"),
                (Err(error), Err(part)) => assert!(error.contains(part) && !error.contains("secret"), "{error}"),
                _ => panic!("{name}={value}"),
            }
        }
    }

    #[test]
    fn header_values_are_decoded() {
        let read = read("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==, x-org = 7,").unwrap().unwrap();
        assert_eq!(Vec::from_iter(read.headers.values()), ["Basic YQ==", "7"]);
        assert_eq!(Vec::from_iter(read.headers.keys()), ["authorization", "x-org"]);
    }
}
