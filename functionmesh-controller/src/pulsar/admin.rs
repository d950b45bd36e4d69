//! GET requests to Pulsar's admin API. No error quotes a credential or a response.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde::de::DeserializeOwned;
use shared::{Failure, tenancy::Network};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// A broker sends a request on to the one that owns the topic.
const MAX_REDIRECTS: usize = 3;

/// An address of the admin API, with a login.
#[derive(Clone)]
pub(crate) struct Admin {
    pub(super) url: Url,
    /// The component's namespace, in which a bare host is a Service.
    pub(super) namespace: String,
    /// The name of the method, and the header `authorization`.
    pub(super) login: Option<(&'static str, HeaderValue)>,
    /// The authorities to trust in place of the system's, as PEM.
    pub(super) ca: Option<Arc<[u8]>>,
    pub(super) network: Network,
}

fn unreachable(cause: impl std::fmt::Display) -> Failure {
    Failure::retry("CannotConnectToPulsar", format!("cannot reach Pulsar's webServiceURL: {cause}"))
}

impl Admin {
    /// The answer for `path` below `/admin/v2`, or `None` if there is no such thing.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<Option<T>, Failure> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["admin", "v2"]).extend(path);
        }
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        let refused = |reason, what: &str| Failure::retry(reason, format!("Pulsar {what} for {}", path.join("/")));
        for _ in 0..=MAX_REDIRECTS {
            let response = tokio::time::timeout(TIMEOUT, self.request(&url)).await.map_err(unreachable)??;
            match response.status() {
                StatusCode::OK => {
                    let parsed = serde_json::from_slice(response.body());
                    return parsed.map(Some).map_err(|_| refused("PulsarRefused", "gives an unreadable answer"));
                }
                StatusCode::NOT_FOUND => return Ok(None),
                StatusCode::TEMPORARY_REDIRECT => {
                    let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
                    // The login must not leave TLS.
                    let next = location
                        .and_then(|it| url.join(it).ok())
                        .filter(|it| ["https", url.scheme()].contains(&it.scheme()));
                    url = next.ok_or_else(|| refused("PulsarRefused", "gives an unusable redirect"))?;
                }
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    return Err(refused("NotAuthorized", &format!("answers {status}")));
                }
                status => return Err(refused("PulsarRefused", &format!("answers {status}"))),
            }
        }
        Err(refused("PulsarRefused", "keeps redirecting the request"))
    }

    async fn request(&self, url: &Url) -> Result<Response<Bytes>, Failure> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_or_known_default().unwrap_or_default();
        let is_bare = !host.contains(['.', ':']) && host != "localhost";
        let qualified = if is_bare { format!("{host}.{}.svc", self.namespace) } else { host.to_owned() };
        let addresses = Vec::from_iter(lookup_host((qualified, port)).await.map_err(unreachable)?);
        addresses.iter().try_for_each(|address| self.network.check(address.ip())).map_err(unreachable)?;
        let stream = TcpStream::connect(&addresses[..]).await.map_err(unreachable)?;
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
        if let Some((method, authorization)) = &self.login {
            request = request.header("x-pulsar-auth-method-name", *method).header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::new()).map_err(unreachable)?;
        if url.scheme() == "http" {
            return exchange(stream, request).await;
        }
        let name = ServerName::try_from(host.to_owned()).map_err(unreachable)?;
        exchange(TlsConnector::from(self.tls()).connect(name, stream).await.map_err(unreachable)?, request).await
    }

    #[expect(deprecated, reason = "rustls wants a post-quantum provider, and ring, which kube brings, is none")]
    fn tls(&self) -> Arc<ClientConfig> {
        static SYSTEM: OnceLock<Arc<ClientConfig>> = OnceLock::new();
        let trusting = |certificates: Vec<CertificateDer<'static>>| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates);
            Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth())
        };
        match &self.ca {
            Some(pem) => trusting(CertificateDer::pem_slice_iter(pem).flatten().collect()),
            None => SYSTEM.get_or_init(|| trusting(rustls_native_certs::load_native_certs().certs)).clone(),
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<Response<Bytes>, Failure> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(unreachable)?;
    let exchange = async move {
        let (head, body) = sender.send_request(request).await.map_err(unreachable)?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(unreachable)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    tokio::join!(exchange, connection).0
}
