//! An error with all its causes, in one line.

use std::error::Error;

/// The text of `error` and of each of its sources, down to the TLS or socket error that says what is wrong.
///
/// A source is left out if the error that wraps it already quotes it.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |&source| source.source()) {
        let cause = source.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_named_once() {
        let tls = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);
        let connect = anyhow::Error::new(std::io::Error::other(tls)).context("client error (Connect)");
        assert_eq!(
            causes(&kube::Error::Service(connect.into())),
            "ServiceError: client error (Connect): invalid peer certificate: UnknownIssuer"
        );
    }
}
