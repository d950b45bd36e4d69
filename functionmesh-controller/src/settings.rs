//! What the admin sets. Flags, variables and the keys of the file have upstream's names.

use std::collections::BTreeMap;

use anyhow::Context;
use clap::{Arg, ArgAction, builder::BoolishValueParser};
use serde::Deserialize;
use shared::{autoscaling::SignalFlags, tenancy::NetworkFlags};

use crate::api::Free;

#[derive(clap::Args, Clone)]
pub(crate) struct Settings {
    /// Default images, pull settings, and labels and annotations for pods, as YAML
    #[arg(long = "config", env = "WEIR_CONFIG", value_name = "YAML", default_value = "{}", value_parser = Runners::parse)]
    pub(crate) runners: Runners,
    /// A file that takes the place of --config
    #[arg(long, env = "CONFIG_FILE", default_value = "", hide_default_value = true)]
    config_file: String,
    /// The only namespace to serve [default: all]
    #[arg(long, env = "WATCHED_NAMESPACE", default_value = "", hide_default_value = true)]
    pub(crate) watched_namespace: String,
    /// Download packages in an init container
    #[arg(long, env = "ENABLE_INIT_CONTAINERS", default_value = "false", switch = ())]
    pub(crate) enable_init_containers: bool,
    /// Prefer to spread a component's pods over nodes
    #[arg(long, env = "ADD_DEFAULT_AFFINITY", default_value = "true", switch = ())]
    pub(crate) add_default_affinity: bool,
    /// Update no component's objects until its spec changes
    #[arg(long, env = "PAUSE_ROLLOUT", default_value = "false", switch = ())]
    pub(crate) pause_rollout: bool,
    /// Set runAsNonRoot in the default pod security context
    #[arg(long, env = "RUN_AS_NON_ROOT", default_value = "false", switch = ())]
    pub(crate) run_as_non_root: bool,
    /// Serve FunctionMesh objects, and not only their components
    #[arg(long, env = "ENABLE_FUNCTION_MESH_CONTROLLER", default_value = "true", switch = ())]
    pub(crate) enable_function_mesh_controller: bool,
    /// The BackendConfig that applies to every namespace [default: none]
    #[arg(long, env = "GLOBAL_BACKEND_CONFIG", default_value = "", hide_default_value = true)]
    pub(crate) global_backend_config: String,
    /// Where that BackendConfig is
    #[arg(long, env = "GLOBAL_BACKEND_CONFIG_NAMESPACE", default_value = "default")]
    pub(crate) global_backend_config_namespace: String,
    /// The name of the BackendConfig that applies to its own namespace
    #[arg(long, env = "NAMESPACED_BACKEND_CONFIG", default_value = "backend-config")]
    pub(crate) namespaced_backend_config: String,
    /// Whether the controller may read the Secrets with which components log in to Pulsar, to measure their backlogs
    #[arg(long, env = "WEIR_RBAC_SECRETS", default_value = "false", switch = ())]
    pub(crate) rbac_secrets: bool,
    #[command(flatten)]
    pub(crate) network: NetworkFlags,
    #[command(flatten)]
    pub(crate) signal: SignalFlags,
}

/// The content of `--config`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Runners {
    pub(crate) runner_images: Images,
    pub(crate) runner_image_pull_secrets: Vec<Free>,
    pub(crate) runner_image_pull_policy: String,
    pub(crate) resource_labels: BTreeMap<String, String>,
    pub(crate) resource_annotations: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Images {
    pub(crate) java: String,
    pub(crate) python: String,
    pub(crate) go: String,
    pub(crate) generic_runtime: BTreeMap<String, String>,
}

impl Settings {
    pub(crate) fn with_config_file(mut self) -> anyhow::Result<Self> {
        if !self.config_file.is_empty() {
            let text = std::fs::read_to_string(&self.config_file).map_err(anyhow::Error::from);
            let runners = text.and_then(|text| Runners::parse(&text));
            self.runners = runners.with_context(|| format!("cannot read {}", self.config_file))?;
        }
        Ok(self)
    }
}

impl Runners {
    fn parse(yaml: &str) -> anyhow::Result<Self> {
        Ok(serde_saphyr::from_str::<Option<Self>>(yaml)?.unwrap_or_default())
    }
}

/// A boolean flag in Go's style: `--flag`, `--flag=true` or `--flag=false`.
trait Switch {
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    fn switch(self, (): ()) -> Self {
        let optional = self.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true");
        optional.value_name("BOOL").value_parser(BoolishValueParser::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    #[test]
    fn the_configuration_may_be_empty_but_may_not_hold_a_key_without_effect() {
        assert!(Runners::parse("").unwrap().runner_images.java.is_empty());
        assert!(Runners::parse("runnerImage: {}").err().unwrap().to_string().contains("runnerImage"));
    }

    #[test]
    fn upstreams_flags_work() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "runnerImages: {java: mine}").unwrap();
        let config = format!("--config-file={}", file.path().display());
        let settings =
            settings(&[&config, "--pause-rollout", "--add-default-affinity=false"]).with_config_file().unwrap();
        assert_eq!(settings.runners.runner_images.java, "mine");
        assert!(settings.pause_rollout && !settings.add_default_affinity);
    }
}
