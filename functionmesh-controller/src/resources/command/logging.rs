//! The log configuration of the Java and Python instances.

use std::fmt::Write;

use serde_json::{Value, json};

use super::shell::{Script, Word, words};
use crate::{
    api::{FileType, Format, Level, Log, Rotation, Runtime},
    resources::Component,
};

pub(super) const PYTHON_INSTANCE: &str = "/pulsar/instances/python-instance";
const KEPT_FILES: u8 = 5;

/// Where an instance reads its log configuration, whether we write it or a ConfigMap supplies it.
pub(in crate::resources) struct LogFile<'a> {
    pub(in crate::resources) log: &'a Log,
    pub(in crate::resources) language: &'static str,
    pub(in crate::resources) directory: &'static str,
    pub(in crate::resources) name: &'static str,
}

impl<'a> LogFile<'a> {
    pub(in crate::resources) fn of(runtime: Runtime<'a>) -> Option<Self> {
        match runtime {
            Runtime::Java(java) => Some(Self::java(&java.log)),
            Runtime::Python(python) => Some(Self {
                log: &python.log,
                language: "python",
                directory: "/pulsar/conf/python-log/",
                name: "python_instance_logging.ini",
            }),
            Runtime::Go(_) | Runtime::Generic(_) => None,
        }
    }

    pub(super) fn java(log: &'a Log) -> Self {
        let yaml = log.file_type == Some(FileType::Yaml);
        let name = if yaml { "java_instance_log4j.yaml" } else { "java_instance_log4j.xml" };
        Self { log, language: "java", directory: "/pulsar/conf/java-log/", name }
    }

    pub(super) fn path(&self) -> String {
        format!("{}{}", self.directory, self.name)
    }
}

pub(super) fn configure(script: &mut Script, component: &Component<'_>) {
    let Some(file) = LogFile::of(component.runtime) else { return };
    let python = matches!(component.runtime, Runtime::Python(_));
    if python {
        // Old runners override the configured level. The others need no edit, and may be read-only.
        let source = format!("{PYTHON_INSTANCE}/log.py");
        let is_new = words![Word::code("!"), "grep", "-qs", "^  Log.setLevel", &source];
        script.run_either(is_new, words!["sed", "-i", "s/^  Log.setLevel/#&/", source]);
    }
    if file.log.log_config.is_some() {
        return;
    }
    // The sidecar reads log files, which are written only with a rotation policy.
    let rotation =
        file.log.rotate_policy.or(component.spec.ships_log_by_sidecar().then_some(Rotation::SizedPolicyWith10MB));
    script.run(words!["mkdir", "-p", file.directory]);
    let content = if python {
        script.run(words!["mkdir", "-p", "logs/functions"]);
        python_ini(file.log, rotation, &component.spec.name)
    } else if file.log.file_type == Some(FileType::Yaml) {
        // JSON is YAML too.
        json!({"Configuration": log4j(file.log, rotation)}).to_string()
    } else {
        xml("Configuration", &log4j(file.log, rotation))
    };
    script.write_file(&file.path(), &content);
}

pub(super) fn java_level(log: &Log) -> String {
    format!("{:?}", log.level.filter(|level| *level != Level::Panic).unwrap_or(Level::Info)).to_uppercase()
}

enum Trigger {
    Megabytes(u32),
    /// As Log4j's schedule, and as the arguments `when` and `interval` of Python's handler.
    Time {
        cron: &'static str,
        python: &'static str,
    },
}

fn trigger(rotation: Rotation) -> Trigger {
    match rotation {
        Rotation::SizedPolicyWith10MB => Trigger::Megabytes(10),
        Rotation::SizedPolicyWith50MB => Trigger::Megabytes(50),
        Rotation::SizedPolicyWith100MB => Trigger::Megabytes(100),
        Rotation::TimedPolicyWithDaily => Trigger::Time { cron: "0 0 0 * * ?", python: "'D', 1" },
        Rotation::TimedPolicyWithWeekly => Trigger::Time { cron: "0 0 0 ? * 1", python: "'W0', 1" },
        Rotation::TimedPolicyWithMonthly => Trigger::Time { cron: "0 0 0 1 * ?", python: "'D', 30" },
    }
}

fn log4j(log: &Log, rotation: Option<Rotation>) -> Value {
    let (layout, settings) = match log.format {
        Some(Format::Json) => ("JsonLayout", json!({"compact": "true", "eventEol": "true"})),
        _ => (
            "PatternLayout",
            json!({"pattern": "%d{ISO8601_OFFSET_DATE_TIME_HHMM} [%t] %-5level %logger{36} - %msg%n"}),
        ),
    };
    let mut appenders = json!({"Console": {"name": "Console", "target": "SYSTEM_OUT", layout: settings}});
    let mut references = vec![json!({"ref": "Console"})];
    if let Some(rotation) = rotation {
        let file = "${sys:pulsar.function.log.dir}/${sys:pulsar.function.log.file}";
        appenders["RollingRandomAccessFile"] = json!({
            "name": "File",
            "fileName": format!("{file}.log"),
            // With a date in the name, the limit on files would count for each date.
            "filePattern": format!("{file}.%i.log.gz"),
            layout: settings,
            "Policies": match trigger(rotation) {
                Trigger::Megabytes(size) => json!({"SizeBasedTriggeringPolicy": {"size": format!("{size}MB")}}),
                Trigger::Time { cron, .. } => json!({"CronTriggeringPolicy": {"schedule": cron}}),
            },
            "DefaultRolloverStrategy": {"max": KEPT_FILES.to_string()},
        });
        references.push(json!({"ref": "File"}));
    }
    let level = format!("${{sys:pulsar.log.level:-{}}}", java_level(log));
    json!({"Appenders": appenders, "Loggers": {"Root": {"level": level, "AppenderRef": references}}})
}

/// Renders `node` as XML, with strings as attributes. None comes from the user, and none needs escaping.
fn xml(name: &str, node: &Value) -> String {
    let (mut attributes, mut children) = (String::new(), String::new());
    for (name, value) in node.as_object().into_iter().flatten() {
        match value {
            Value::String(text) => _ = write!(attributes, " {name}=\"{text}\""),
            Value::Array(items) => children.extend(items.iter().map(|item| xml(name, item))),
            child => children += &xml(name, child),
        }
    }
    format!("<{name}{attributes}>{children}</{name}>")
}

fn python_ini(log: &Log, rotation: Option<Rotation>, name: &str) -> String {
    let level = match log.level {
        Some(Level::Trace | Level::All | Level::Debug) => "DEBUG",
        Some(Level::Warn) => "WARNING",
        Some(Level::Error) => "ERROR",
        Some(Level::Fatal | Level::Panic | Level::Off) => "CRITICAL",
        Some(Level::Info) | None => "INFO",
    };
    let format = match log.format {
        Some(Format::Json) => "class=pythonjsonlogger.jsonlogger.JsonFormatter\nformat=%(message)s",
        _ => "format=[%(asctime)s] [%(levelname)s] %(filename)s:%(lineno)d %(message)s\ndatefmt=%Y-%m-%d %H:%M:%S %z",
    };
    let handlers = if rotation.is_some() { "console,file" } else { "console" };
    let mut ini = format!(
        "[loggers]\nkeys=root\n[handlers]\nkeys={handlers}\n[formatters]\nkeys=line\n[formatter_line]\n{format}\n\
         [logger_root]\nlevel={level}\nhandlers={handlers}\n\
         [handler_console]\nclass=StreamHandler\nformatter=line\nargs=(sys.stdout,)\n"
    );
    if let Some(rotation) = rotation {
        // Python evaluates `args` as code.
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        let (class, when) = match trigger(rotation) {
            Trigger::Megabytes(size) => ("RotatingFileHandler", format!("'a', {}", size << 20)),
            Trigger::Time { python, .. } => ("TimedRotatingFileHandler", python.to_owned()),
        };
        ini += &format!(
            "[handler_file]\nclass=handlers.{class}\nformatter=line\n\
             args=('logs/functions/{name}.log', {when}, {KEPT_FILES})\n"
        );
    }
    ini
}
