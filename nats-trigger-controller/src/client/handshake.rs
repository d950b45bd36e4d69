//! Connecting to a server: DNS, TCP, TLS and authentication.

use std::{io, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use rustls::{ClientConfig, pki_types::ServerName};
use serde_json::{Value, json};
use shared::{Failure, tenancy::Network};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::{
    Server, Session,
    protocol::{self, Info, Op},
    session::{Socket, read_more},
};

/// The timeout for the DNS lookup, and for each address that it returns.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Credentials for CONNECT. Not `Debug`, so that they cannot end up in a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Login {
    Password {
        user: String,
        password: String,
    },
    Token(String),
    /// A seed.
    NKey(String),
    Jwt {
        jwt: String,
        seed: String,
    },
}

/// Tries each address of `server`. `tls` is called only if it is needed.
pub(crate) async fn connect(
    server: &Server,
    network: Network,
    login: Option<&Login>,
    tls: &(impl Fn() -> Result<Arc<ClientConfig>, Failure> + Sync),
) -> Result<Session, Failure> {
    let timed_out = |what: &str| failed(format!("{what} did not answer within {TIMEOUT:?}"));
    let found = timeout(TIMEOUT, lookup_host((&*server.host, server.port))).await.map_err(|_| timed_out("DNS"))?;
    let mut addresses = Vec::from_iter(found.map_err(failed)?);
    fastrand::shuffle(&mut addresses);
    let mut first_failure = None;
    for address in addresses {
        let attempt = async {
            network.check(address.ip()).map_err(|refusal| Failure::stalled("ServerNotAllowed", refusal.to_string()))?;
            handshake(TcpStream::connect(address).await.map_err(failed)?, server, login, tls).await
        };
        match timeout(TIMEOUT, attempt).await.unwrap_or_else(|_| Err(timed_out("the server"))) {
            Ok(session) => return Ok(session),
            Err(failure) => _ = first_failure.get_or_insert(failure),
        }
    }
    Err(first_failure.unwrap_or_else(|| failed("the name has no address")))
}

async fn handshake(
    mut tcp: TcpStream,
    server: &Server,
    login: Option<&Login>,
    tls: &(impl Fn() -> Result<Arc<ClientConfig>, Failure> + Sync),
) -> Result<Session, Failure> {
    tcp.set_nodelay(true).map_err(failed)?;
    let mut input = Vec::new();
    let Op::Info(mut info) = next_op(&mut tcp, &mut input).await.map_err(failed)? else {
        return Err(failed(protocol::not_nats()));
    };
    let server = Server { needs_tls: server.needs_tls || info.tls_required, ..server.clone() };
    let mut peers = server.peers(&info, false);
    let mut socket: Box<dyn Socket> = if server.needs_tls {
        if !info.tls_required && !info.tls_available {
            return Err(failed("the server does not offer TLS"));
        }
        // Discard bytes received before TLS: they are not authenticated.
        input.clear();
        let name = ServerName::try_from(server.name.clone()).map_err(failed)?;
        let secured = TlsConnector::from(tls()?).connect(name, tcp).await;
        Box::new(secured.map_err(|error| failed(format!("the TLS handshake failed: {error}")))?)
    } else {
        Box::new(tcp)
    };
    let greeting = format!("CONNECT {}\r\nPING\r\n", connect_options(login, &info, server.needs_tls)?);
    send(&mut socket, greeting.as_bytes()).await.map_err(failed)?;
    loop {
        match next_op(&mut socket, &mut input).await.map_err(failed)? {
            Op::Pong => return Ok(Session::new(socket, input, server, peers, &info)),
            Op::Ping => send(&mut socket, protocol::PONG).await.map_err(failed)?,
            Op::Info(newer) => (peers, info) = (server.peers(&newer, true), newer),
            Op::Error(text) => {
                let about_login = ["authorization", "authentication"].iter().any(|it| text.to_lowercase().contains(it));
                let failure = failed(format!("the server said: {text}"));
                return Err(if about_login { failure.with_reason(AUTHENTICATION_FAILED) } else { failure });
            }
            Op::Message { .. } | Op::Ignored => {}
        }
    }
}

fn connect_options(login: Option<&Login>, info: &Info, tls: bool) -> Result<Value, Failure> {
    let sign = |seed: &str| {
        let signed = KeyPair::from_seed(seed).and_then(|key| Ok((key.public_key(), key.sign(info.nonce.as_bytes())?)));
        let (key, signature) =
            signed.map_err(|_| Failure::stalled(AUTHENTICATION_FAILED, "the NKey seed is not valid"))?;
        Ok::<_, Failure>((key, BASE64_URL_SAFE_NO_PAD.encode(signature)))
    };
    let mut options = json!({
        "name": env!("CARGO_PKG_NAME"), "lang": "rust", "version": env!("CARGO_PKG_VERSION"), "protocol": 1,
        "verbose": false, "pedantic": false, "tls_required": tls, "echo": true, "headers": true, "no_responders": true,
    });
    let fields = match login {
        None => Vec::new(),
        Some(Login::Password { user, password }) => vec![("user", user.clone()), ("pass", password.clone())],
        Some(Login::Token(token)) => vec![("auth_token", token.clone())],
        Some(Login::NKey(seed)) => sign(seed).map(|(key, signature)| vec![("nkey", key), ("sig", signature)])?,
        Some(Login::Jwt { jwt, seed }) => vec![("jwt", jwt.clone()), ("sig", sign(seed)?.1)],
    };
    fields.into_iter().for_each(|(name, value)| options[name] = value.into());
    Ok(options)
}

async fn next_op(socket: &mut impl Socket, input: &mut Vec<u8>) -> io::Result<Op> {
    loop {
        if let Some((op, length)) = protocol::parse(input)? {
            input.drain(..length);
            return Ok(op);
        }
        read_more(socket, input).await?;
    }
}

async fn send(socket: &mut impl Socket, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes).await?;
    socket.flush().await
}

const AUTHENTICATION_FAILED: &str = "AuthenticationFailed";

fn failed(cause: impl ToString) -> Failure {
    Failure::stalled("ConnectionFailed", cause.to_string())
}
