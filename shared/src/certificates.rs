//! Certificates in the PEM text that users supply.

use rustls::pki_types::{CertificateDer, pem::PemObject};

/// The DER form of each valid X.509 certificate in `text`. Keys and malformed blocks are left out.
pub fn valid(text: &str) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(text.as_bytes())
        .flatten()
        .filter(|der| x509_parser::parse_x509_certificate(der).is_ok())
}
