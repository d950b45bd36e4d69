//! The webhooks' server, which every replica runs, and their configuration.
//!
//! The chart creates the MutatingWebhookConfiguration, so that it goes with the release, and leaves out
//! what the leader fills in. Applying the chart again therefore undoes nothing.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use axum::Router;
use axum_server::tls_rustls::RustlsConfig;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use shared::{
    Failure, Key, Kind, Object, Pass, Process, owner,
    watch::{Mirror, Scope},
    work::{self, RunsOn},
};

use super::certificate::{self, Credentials};

const CONFIGURATION: Kind =
    Kind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
const READINESS: &str = "webhook certificate";

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct WebhookFlags {
    /// Where to serve the webhooks
    #[arg(long, env = "WEIR_WEBHOOK_ADDR", default_value = "0.0.0.0:8443")]
    webhook_addr: SocketAddr,
    /// The MutatingWebhookConfiguration to serve [default: none, and no webhook]
    #[arg(long, env = "WEIR_WEBHOOK_CONFIGURATION")]
    webhook_configuration: Option<String>,
    /// The Secret for the webhook's certificate, in the system namespace
    #[arg(long, env = "WEIR_WEBHOOK_SECRET", default_value = "weir-webhook")]
    webhook_secret: String,
}

/// One MutatingWebhookConfiguration and its server.
#[derive(Clone)]
pub(crate) struct Webhooks {
    process: Process,
    address: SocketAddr,
    configuration: (Mirror, Key),
    secret: (Mirror, Key),
}

impl Webhooks {
    /// Loads the configuration and the certificate. `None` if the flags ask for no webhook, and in a preview.
    pub(crate) async fn load(process: &Process, flags: WebhookFlags) -> Option<Self> {
        let watch = |kind, key: Key| {
            let scope = Scope::default().in_namespace(&key.namespace).named(&key.name);
            (Mirror::start(process.cluster(), kind, scope), key)
        };
        let configuration = watch(
            CONFIGURATION,
            Key::new("", flags.webhook_configuration.filter(|_| process.cluster().preview().is_none())?),
        );
        let secret = watch(Kind::SECRET, Key::new(process.namespace(), flags.webhook_secret));
        tokio::join!(configuration.0.synced(), secret.0.synced());
        Some(Self { process: process.clone(), address: flags.webhook_addr, configuration, secret })
    }

    /// The entries of the configuration as they are stored now.
    pub(crate) fn entries(&self, pass: &Pass) -> Vec<Value> {
        self.configuration(pass).and_then(|object| object.parse("webhooks").ok()).unwrap_or_default()
    }

    /// Serves `routes`. The leader lets `configure` edit the entries, again whenever something it read changes.
    pub(crate) fn serve<F: Future<Output = Vec<Value>> + Send>(
        &self,
        routes: Router,
        configure: impl Fn(Pass, Vec<Value>) -> F + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        let listener = std::net::TcpListener::bind(self.address);
        let listener = listener.with_context(|| format!("cannot listen on {}", self.address))?;
        listener.set_nonblocking(true)?;
        let no_certificate = Arc::new(rustls::server::ResolvesServerCertUsingSni::new());
        #[expect(deprecated, reason = "it takes ring, the provider that kube uses, which has no post-quantum ciphers")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth().with_cert_resolver(no_certificate);
        let tls = RustlsConfig::from_config(Arc::new(tls));
        // It answers until the process exits, because the Service goes on sending requests for a moment.
        tokio::spawn(axum_server::from_tcp_rustls(listener, tls.clone())?.serve(routes.into_make_service()));

        let (this, configure) = (self.clone(), Arc::new(configure));
        work::singleton(&self.process, "webhook-configuration", RunsOn::Leader, move |pass| {
            let (this, configure) = (this.clone(), configure.clone());
            async move { this.maintain(&pass, &*configure).await }
        });
        self.process.set_ready(READINESS, false);
        let (this, serving) = (self.clone(), Arc::new(Mutex::new(None)));
        work::singleton(&self.process, "webhook-certificate", RunsOn::EveryReplica, move |pass| {
            let (this, tls, serving) = (this.clone(), tls.clone(), serving.clone());
            async move { this.reload(&pass, &tls, &serving).await }
        });
        Ok(())
    }

    fn configuration(&self, pass: &Pass) -> Option<Arc<Object>> {
        self.configuration.0.get(pass, &self.configuration.1)
    }

    async fn maintain<F: Future<Output = Vec<Value>>>(
        &self,
        pass: &Pass,
        configure: &impl Fn(Pass, Vec<Value>) -> F,
    ) -> Result<(), Failure> {
        let configuration = self.configuration(pass).ok_or_else(|| {
            let message =
                format!("{} {} does not exist: apply the chart again", CONFIGURATION.name, self.configuration.1);
            Failure::stalled("WebhookMissing", message)
        })?;
        let stored = self.entries(pass);
        let Some(service) = stored.iter().find_map(|entry| entry["clientConfig"]["service"]["name"].as_str()) else {
            return Err(Failure::stalled("WebhookMissing", "the webhook configuration names no Service"));
        };
        let host = format!("{service}.{}.svc", self.process.namespace());
        let credentials = self.ensure_credentials(pass, &configuration, &host).await?;

        let mut wanted = stored.clone();
        for entry in &mut wanted {
            entry["clientConfig"]["caBundle"] = json!(credentials.trusted);
        }
        let wanted = configure(pass.clone(), wanted).await;
        let patch = json_patch::diff(&json!({"webhooks": stored}), &json!({"webhooks": wanted}));
        if !patch.is_empty() {
            self.configuration.0.remember(self.process.cluster().patch(&CONFIGURATION, &configuration, patch).await?);
        }
        Ok(())
    }

    async fn ensure_credentials(
        &self,
        pass: &Pass,
        configuration: &Object,
        host: &str,
    ) -> Result<Credentials, Failure> {
        pass.again_in(certificate::CHECK_INTERVAL);
        let ((secrets, key), cluster, now) = (&self.secret, self.process.cluster(), Timestamp::now());
        let secret = secrets.get(pass, key);
        let stored = secret.as_deref().and_then(Credentials::of);
        if let Some(stored) = stored.clone().filter(|stored| stored.serve(host, now)) {
            return Ok(stored);
        }
        tracing::info!(host, "issuing a webhook certificate");
        let issued = Credentials::issue(host, now, stored.as_ref())?;
        secrets.remember(match secret {
            Some(secret) => cluster.set(&Kind::SECRET, &secret, &[("/data", json!(issued))]).await?,
            None => {
                // Owned by the configuration, so that uninstalling leaves no key behind.
                let owners = [owner::reference(&CONFIGURATION, configuration)];
                let secret = json!({"metadata": {"name": key.name, "ownerReferences": owners}, "data": issued});
                cluster.create(&Kind::SECRET, &key.namespace, &secret).await?
            }
        });
        Ok(issued)
    }

    /// Switches to the stored certificate, once the API server has been told to trust it.
    async fn reload(
        &self,
        pass: &Pass,
        tls: &RustlsConfig,
        serving: &Mutex<Option<Credentials>>,
    ) -> Result<(), Failure> {
        let Some(stored) = self.secret.0.get(pass, &self.secret.1).as_deref().and_then(Credentials::of) else {
            return Ok(());
        };
        let bundle = json!(stored.trusted);
        let trusted = self.entries(pass).iter().any(|entry| entry["clientConfig"]["caBundle"] == bundle);
        if trusted && serving.lock().as_ref() != Some(&stored) {
            let loaded = tls.reload_from_pem(stored.certificate.0.clone(), stored.key.0.clone()).await;
            loaded.map_err(|error| {
                Failure::stalled(Failure::INTERNAL, format!("cannot load the certificate: {error}"))
            })?;
            *serving.lock() = Some(stored);
            self.process.set_ready(READINESS, true);
        }
        Ok(())
    }
}
