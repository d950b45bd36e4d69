//! A Service that demands a client certificate, and passes connections on to a sink.

use std::sync::Arc;

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::json;
use tokio::{io::copy_bidirectional, net::UnixListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::{Certificate, Namespace, host::services::SOCKET_ANNOTATION};

impl Namespace {
    /// Serves the sink `target` as the Service `name`, on port 443, to clients with a certificate from `client_ca`. It
    /// stops when the handle is dropped.
    pub async fn tls_proxy(
        &self,
        name: &str,
        target: &str,
        server: &Certificate,
        client_ca: &str,
    ) -> AbortOnDropHandle<()> {
        let acceptor = acceptor(server, client_ca).expect("the certificates are usable");
        let socket = self.cluster().folder().file(&format!("tls-{:x}.sock", fastrand::u64(..)));
        let listener = UnixListener::bind(&socket).expect("the cluster's folder is writable");
        let metadata = json!({"name": name, "annotations": {SOCKET_ANNOTATION: socket}});
        let spec = json!({"ports": [{"name": "https", "port": 443}]});
        self.apply_json(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})).await;
        let (cluster, target) = (self.cluster().clone(), self.service_address(target, 80).await);
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (accepting, cluster) = (acceptor.accept(stream), cluster.clone());
                connections.spawn(async move {
                    anyhow::Ok(copy_bidirectional(&mut accepting.await?, &mut cluster.connect(target).await?).await?)
                });
            }
        }))
    }
}

fn acceptor(server: &Certificate, client_ca: &str) -> anyhow::Result<TlsAcceptor> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(client_ca.as_bytes())?)?;
    let chain = vec![CertificateDer::from_pem_slice(server.cert.as_bytes())?];
    #[expect(deprecated, reason = "rustls wants a post-quantum provider, and ring is none")]
    let config = ServerConfig::builder()
        .with_client_cert_verifier(WebPkiClientVerifier::builder(roots.into()).build()?)
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(server.key.as_bytes())?)?;
    Ok(Arc::new(config).into())
}
