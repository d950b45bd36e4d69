//! Certificates in the PEM text that users supply.

use rustls::pki_types::{CertificateDer, pem::PemObject};

/// The DER form of each valid X.509 certificate in `text`. Keys and malformed blocks are left out.
pub fn valid(text: &str) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(text.as_bytes())
        .flatten()
        .filter(|der| x509_parser::parse_x509_certificate(der).is_ok())
}

/// The same certificates, each as a PEM block.
pub fn valid_pem(text: &str) -> impl Iterator<Item = String> {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    valid(text).map(move |der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), config))
}
