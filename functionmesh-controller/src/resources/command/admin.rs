//! Script steps that call Pulsar's admin API, through pulsar-admin or pulsarctl.

use std::collections::BTreeSet;

use super::{
    client_config::ClientConfig,
    shell::{Script, Word, words},
};
use crate::api::{Spec, Topic, is_http_url, is_package_url, or};

/// Defines `remove`, which runs a command and notes a failure, unless what it was to remove is already gone.
const REMOVE: &str = r#"failed=0 && remove() { said=`"$@" 2>&1` || case $said in
*"Subscription not found"* | *"Topic"*"not found"* | *"does not exist"* | *"code: 404"*) ;;
*) failed=1 ;;
esac; printf '%s\n' "$said"; }"#;

/// The tools that an image has besides pulsar-admin.
pub(super) struct Tools {
    pub(super) pulsarctl: bool,
    pub(super) wget: bool,
}

impl Tools {
    pub(super) const ALL: Self = Self { pulsarctl: true, wget: true };
}

pub(super) struct Admin<'a> {
    client_config: ClientConfig<'a>,
    tools: Tools,
}

impl<'a> Admin<'a> {
    pub(super) fn new(client_config: ClientConfig<'a>, tools: Tools) -> Self {
        Self { client_config, tools }
    }

    pub(super) fn download(&self, script: &mut Script, location: &str, file: &str) {
        if self.tools.wget && is_http_url(location) {
            return script.run(words!["wget", location, "-O", file]);
        }
        let request = match is_package_url(location) {
            true => words!["packages", "download", location, "--path", file],
            false => words!["functions", "download", "--path", location, "--destination-file", file],
        };
        let client = self.connect(script);
        script.run([client, request].concat());
    }

    /// Tries every removal, and fails at the end if any did.
    pub(super) fn clean_up(&self, script: &mut Script, spec: &Spec) {
        let full_name = format!("{}/{}/{}", spec.tenant, spec.namespace, spec.name);
        let subscription = or(&spec.subscription_name, &full_name);
        let mut requests: Vec<Vec<Word>> = Vec::new();
        let mut namespaces = BTreeSet::new();
        for (topic, consumer) in spec.input.consumers() {
            if consumer.is_regex_pattern {
                namespaces.extend(Topic::parse(topic).map(|topic| topic.namespace));
            } else if self.tools.pulsarctl {
                requests.push(words!["subscriptions", "delete", topic, subscription]);
            } else {
                requests.push(words!["topics", "unsubscribe", "-s", subscription, topic]);
            }
        }
        requests.extend(namespaces.into_iter().map(|namespace| match self.tools.pulsarctl {
            true => words!["namespaces", "unsubscribe", namespace, subscription],
            false => words!["namespaces", "unsubscribe", "-s", subscription, namespace],
        }));
        if spec.batch_source_config.is_some() {
            // Deleting the intermediate topic deletes its subscription too.
            requests.push(words!["topics", "delete", "-f", format!("persistent://{full_name}-intermediate")]);
        }
        let client = self.connect(script);
        script.run([Word::code(REMOVE)]);
        for request in requests {
            script.run([words!["remove"], client.clone(), request].concat());
        }
        script.run([Word::code("exit $failed")]);
    }

    /// Adds any setup steps to `script`, and returns the client's command with its connection flags.
    fn connect(&self, script: &mut Script) -> Vec<Word> {
        if self.tools.pulsarctl { self.connect_pulsarctl(script) } else { self.connect_pulsar_admin(script) }
    }

    fn connect_pulsar_admin(&self, script: &mut Script) -> Vec<Word> {
        let mut client =
            words!["/pulsar/bin/pulsar-admin", "--admin-url", self.client_config.variable("webServiceURL")];
        if let Some((plugin, parameters)) = self.client_config.credentials() {
            client.extend::<Vec<Word>>(words!["--auth-plugin", plugin, "--auth-params", parameters]);
        }
        if let Some(tls) = self.client_config.tls() {
            // These flags take no value, and what a Secret says is known only in the container.
            for (variable, setting, flag) in [
                ("insecure=", tls.allow_insecure, "--tls-allow-insecure"),
                ("verify=", tls.verify_hostname, "--tls-enable-hostname-verification"),
            ] {
                script.run([Word::code(variable)]);
                script.run_either(words!["test", setting, "!=", "true"], vec![Word::code(variable).then(flag)]);
            }
            client.push(Word::code("$insecure $verify"));
            client.extend(tls.trust_certs.into_iter().flat_map(|path| ["--tls-trust-cert-path".into(), path]));
        }
        client
    }

    fn connect_pulsarctl(&self, script: &mut Script) -> Vec<Word> {
        script.run([Word::code(r#"export PATH="$PATH:/pulsar/bin""#)]);
        let address: Vec<Word> = words!["--admin-service-url", self.client_config.variable("webServiceURL")];
        let mut client: Vec<Word> = words!["pulsarctl"];
        if let Some((oauth2, key)) = self.client_config.oauth2() {
            let mut login = words![
                "--issuer-endpoint",
                &oauth2.issuer_url,
                "--audience",
                &oauth2.audience,
                "--key-file",
                key.path()
            ];
            if !oauth2.scope.is_empty() {
                login.extend::<Vec<Word>>(words!["--scope", &oauth2.scope]);
            }
            script.run([words!["pulsarctl", "context", "set", "downloader"], address, login].concat());
            script.run(words!["pulsarctl", "oauth2", "activate"]);
        } else {
            if let Some((plugin, parameters)) = self.client_config.credentials() {
                // Only OAuth2 needs it, but the plugin may be known only in the container.
                let activate = words!["pulsarctl", "oauth2", "activate", "--auth-params", parameters.clone()];
                script.run_either(activate, words!["true"]);
                client.extend::<Vec<Word>>(words!["--auth-plugin", plugin, "--auth-params", parameters]);
            }
            client.extend(address);
        }
        if let Some(tls) = self.client_config.tls() {
            client.push(Word::from("--tls-allow-insecure=").then(tls.allow_insecure));
            client.push(Word::from("--tls-enable-hostname-verification=").then(tls.verify_hostname));
            client.extend(tls.trust_certs.into_iter().flat_map(|path| ["--tls-trust-cert-path".into(), path]));
        }
        client
    }
}
