//! The command line of each runtime's instance.

use serde_json::Value;
use shared::Failure;

use super::{
    client_config::ClientConfig,
    details, go,
    logging::{self, LogFile, PYTHON_INSTANCE},
    shell::{Script, Word, pod_ordinal, words},
};
use crate::{
    api::{ComponentType, Generic, Java, Runtime, or},
    resources::{Component, GRPC_PORT, METRICS_PORT},
};

pub(super) fn start(script: &mut Script, component: &Component<'_>, file: &str) -> Result<(), Failure> {
    let (mut command, secrets_provider) = match component.runtime {
        Runtime::Java(runtime) => (
            java(component, runtime, file),
            Some("org.apache.pulsar.functions.secretsprovider.EnvironmentBasedSecretsProvider"),
        ),
        Runtime::Python(_) => (python(component, file), Some("secretsprovider.EnvironmentBasedSecretsProvider")),
        Runtime::Generic(Generic { language, .. }) => (
            words!["pulsar_rust_instance", "--function_file", file, "--language", language],
            match language.as_str() {
                "python" => Some("secrets_provider.EnvironmentBasedSecretsProvider"),
                "nodejs" => Some("EnvironmentBasedSecretsProvider"),
                _ => None,
            },
        ),
        Runtime::Go(_) => {
            go::start(script, component, file);
            return Ok(());
        }
    };
    let mut flags = common_flags(component)?;
    let secrets_provider = secrets_provider.filter(|_| !component.spec.secrets_map.is_empty());
    flags.extend(secrets_provider.map(|class| ("--secrets_provider", class.into())));
    command.extend(flags.into_iter().flat_map(|(flag, value)| [flag.into(), value]));
    script.run([words!["exec"], command].concat());
    Ok(())
}

fn common_flags(component: &Component<'_>) -> Result<Vec<(&'static str, Word)>, Failure> {
    let spec = component.spec;
    let client_config = ClientConfig::main(spec);
    let mut flags = vec![
        ("--instance_id", pod_ordinal()),
        ("--function_id", pod_ordinal().then(format!("-{}", component.object.uid))),
        ("--function_version", "0".into()),
        ("--function_details", ascii_json(&details::build(component)?).into()),
        ("--pulsar_serviceurl", client_config.variable("brokerServiceURL")),
        ("--max_buffered_tuples", "100".into()),
        ("--port", GRPC_PORT.to_string().into()),
        ("--metrics_port", METRICS_PORT.to_string().into()),
        // No worker sends health checks, and an instance that expects them would exit.
        ("--expected_healthcheck_interval", "0".into()),
        ("--cluster_name", (&spec.cluster_name).into()),
    ];
    if let Some((plugin, parameters)) = client_config.credentials() {
        flags.extend([("--client_auth_plugin", plugin), ("--client_auth_params", parameters)]);
    }
    let tls = client_config.tls();
    flags.push(("--use_tls", tls.is_some().to_string().into()));
    if let Some(tls) = tls {
        flags.push(("--tls_allow_insecure", tls.allow_insecure));
        flags.push(("--hostname_verification_enabled", tls.verify_hostname));
        flags.extend(tls.trust_certs.map(|path| ("--tls_trust_cert_path", path)));
    }
    let state = spec.stateful_config.as_ref().and_then(|state| state.pulsar.as_ref());
    flags.extend(state.map(|store| ("--state_storage_serviceurl", (&store.service_url).into())));
    Ok(flags)
}

/// JSON with only ASCII in it. A JVM decodes its arguments by the image's locale, and without one loses the rest.
fn ascii_json(json: &Value) -> String {
    let mut text = String::new();
    for unit in json.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => text.push(byte.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    text
}

fn java(component: &Component<'_>, java: &Java, jar: &str) -> Vec<Word> {
    let spec = component.spec;
    let mut class_path = Word::from(or(&java.instance_path, "/pulsar/instances/java-instance.jar"));
    // Log4j needs these to read YAML.
    for jars in [
        "/pulsar/lib/com.fasterxml.jackson.dataformat-jackson-dataformat-yaml-*.jar",
        "/pulsar/lib/org.yaml-snakeyaml-*.jar",
    ] {
        class_path = class_path.then(":").then(Word::output(words!["echo", Word::code(jars)]));
    }
    if !java.extra_dependencies_dir.is_empty() {
        class_path = class_path.then(format!(":{}/*", java.extra_dependencies_dir));
    }
    let mut command: Vec<Word> = words![
        "java",
        "-cp",
        class_path,
        "-Dpulsar.functions.instance.classpath=/pulsar/lib/*",
        format!("-Dlog4j.configurationFile={}", LogFile::java(&java.log).path()),
        "-Dpulsar.function.log.dir=logs/functions",
        Word::from(format!("-Dpulsar.function.log.file={}-", spec.name)).then(pod_ordinal()),
        "-Dpulsar.allocator.exit_on_oom=true",
    ];
    if java.log.level.is_some() {
        let level = logging::java_level(&java.log);
        command.extend(["pulsar", "bk"].map(|logger| format!("-D{logger}.log.level={level}").into()));
    }
    // The heap and direct buffers leave a tenth of the limit to the rest of the JVM.
    command.extend::<Vec<Word>>(words![
        "-XX:MaxRAMPercentage=70",
        format!("-XX:MaxDirectMemorySize={}", decimal_size(spec.milli_quantity("limits", "memory") / 1000 / 5)),
        "-XX:+UseG1GC",
        "-XX:+HeapDumpOnOutOfMemoryError",
        "-XX:HeapDumpPath=/pulsar/tmp/heapdump-%p.hprof",
        "-XX:+ExitOnOutOfMemoryError",
        "-Xlog:gc*:file=/pulsar/logs/gc.log:time,level,tags:filecount=5,filesize=10M",
    ]);
    command.extend(java.java_opts.iter().filter_map(|options| shlex::split(options)).flatten().map(Word::from));
    let main = or(&java.entry_class, "org.apache.pulsar.functions.instance.JavaInstanceMain");
    command.extend::<Vec<Word>>(words![main, "--jar", jar]);

    let has_connector = component.component_type == ComponentType::Function
        && (spec.source_config.is_some() || spec.sink_config.is_some());
    let provider = spec.stateful_config.as_ref().and_then(|state| state.pulsar.as_ref()?.java_provider.as_ref());
    for (flag, value) in [
        ("--connectors_directory", has_connector.then(|| "/pulsar/connectors".to_owned())),
        ("--state_storage_impl_class", provider.map(|provider| provider.class_name.clone())),
        ("--pending_async_requests", spec.max_pending_async_requests.map(|count| count.to_string())),
    ] {
        command.extend(value.into_iter().flat_map(|value| [flag.into(), value.into()]));
    }
    command
}

/// A size with a decimal suffix, as upstream writes it. The JVM reads the suffix as binary, and existing functions are
/// sized for that.
fn decimal_size(bytes: i128) -> String {
    let units = [(1_000_000_000, "G"), (1_000_000, "M"), (1000, "k")];
    let (unit, suffix) = units.into_iter().find(|(unit, _)| bytes % unit == 0).unwrap_or((1, ""));
    format!("{}{suffix}", bytes / unit)
}

fn python(component: &Component<'_>, file: &str) -> Vec<Word> {
    words![
        "python",
        format!("{PYTHON_INSTANCE}/python_instance_main.py"),
        "--py",
        file,
        "--logging_directory",
        "logs/functions",
        "--logging_file",
        Word::from(format!("{}-", component.spec.name)).then(pod_ordinal()).then(".log"),
        "--logging_config_file",
        LogFile::of(component.runtime).map(|file| file.path()).unwrap_or_default(),
        "--install_usercode_dependencies",
        "true",
    ]
}
