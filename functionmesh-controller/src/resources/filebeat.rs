//! The sidecar that ships an instance's log files to its log topic.

use serde_json::{Value, json};
use shared::Failure;

use super::{
    Component,
    command::{ClientConfig, OAUTH2_PLUGIN, Script, words},
    container::{pod_name_env_var, restricted_security_context},
    volumes::Volumes,
};
use crate::api::or;

const CONFIG: &str = "/usr/share/filebeat/config/filebeat.yaml";

pub(super) fn container(component: &Component<'_>, volumes: &mut Volumes) -> Result<Option<Value>, Failure> {
    let spec = component.spec;
    if !spec.ships_log_by_sidecar() {
        return Ok(None);
    }
    let client_config = ClientConfig::main(spec);
    let mut mounts = volumes.for_client(component, std::slice::from_ref(&client_config));
    mounts.push(volumes.log_files());

    let mut env_vars: Vec<_> = spec.pod.env.iter().map(Value::from).collect();
    env_vars.push(pod_name_env_var());
    let settings = [("logTopic", spec.log_topic.clone())].into_iter().chain(credentials(&client_config));
    env_vars.extend(settings.map(|(name, value)| json!({"name": name, "value": value})));

    let mut script = Script::default();
    script.write_file(CONFIG, &config().to_string());
    script.run(words!["exec", "/usr/share/filebeat/filebeat", "-e", "-c", CONFIG]);
    let mut context = restricted_security_context();
    context["runAsUser"] = json!(1000);
    Ok(Some(json!({
        "name": "filebeat",
        "image": or(&spec.filebeat_image, "streamnative/filebeat:v0.6.0"),
        "imagePullPolicy": "IfNotPresent",
        "command": script.command("/bin/sh")?,
        "env": env_vars,
        "envFrom": client_config.env_from(),
        "volumeMounts": mounts,
        "securityContext": context,
    })))
}

/// Filebeat's variables for a token or OAuth2. The credentials of `authSecret` already reach it through `envFrom`.
fn credentials(client_config: &ClientConfig<'_>) -> Vec<(&'static str, String)> {
    match client_config.literal_credentials() {
        Some((OAUTH2_PLUGIN, parameters)) => {
            let parameters: Value = serde_json::from_str(&parameters).unwrap_or_default();
            let field = |name: &str| parameters[name].as_str().unwrap_or_default().to_owned();
            vec![
                ("oauth2Enabled", "true".to_owned()),
                ("oauth2IssuerUrl", field("issuerUrl")),
                ("oauth2Audience", field("audience")),
                ("oauth2PrivateKey", field("privateKey")),
                ("oauth2Scope", field("scope")),
            ]
        }
        Some(("org.apache.pulsar.client.impl.auth.AuthenticationToken", token)) => {
            vec![("clientAuthenticationParameters", token)]
        }
        _ => Vec::new(),
    }
}

/// Filebeat's configuration, as JSON, which is valid YAML. Filebeat expands the variables, so the file holds no user
/// text.
fn config() -> Value {
    json!({
        "filebeat.inputs": [{"type": "log", "paths": ["/pulsar/logs/functions/*.log"]}],
        "output.pulsar": {
            "url": "${brokerServiceURL}",
            "topic": "${logTopic}",
            "name": "${POD_NAME}",
            "fast_fail": true,
            "token": "${clientAuthenticationParameters:}",
            "oauth2": {
                "enabled": "${oauth2Enabled:false}",
                "issuerUrl": "${oauth2IssuerUrl:}",
                "audience": "${oauth2Audience:}",
                "privateKey": "${oauth2PrivateKey:}",
                "scope": "${oauth2Scope:}",
            },
        },
    })
}
