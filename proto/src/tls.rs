//! Turns PEM credentials into TLS settings.

mod pinned;
mod renewed;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore, ServerConfig};

pub(crate) use self::pinned::pinned_config;
use self::renewed::OwnCertificate;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("a certificate or key is not valid PEM: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("a certificate or key cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("the CA certificate cannot be used: {0}")]
    Authority(#[from] rustls::server::VerifierBuilderError),
    #[error("a certificate cannot be made: {0}")]
    Issue(#[from] rcgen::Error),
}

/// Whether a server takes connections without a client certificate. One that is shown is always verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    Required,
    /// For a server that also knows other ways to authenticate.
    Optional,
}

/// The CA to trust, and one's own certificate and key.
#[derive(Clone, Default)]
pub struct Credentials {
    pub ca_pem: String,
    /// Empty, with the key, for a client that authenticates by token.
    pub certificate_pem: String,
    pub key_pem: String,
    /// Where a renewed certificate and its key appear, together. Each new connection uses what is there.
    pub file: Option<PathBuf>,
}

/// Keeps the key out of logs.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl Credentials {
    /// Offers no application protocol; set `alpn_protocols` for HTTP/2.
    pub fn client_config(&self) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);
        if self.certificate_pem.is_empty() {
            return Ok(builder.with_no_client_auth());
        }
        Ok(builder.with_client_cert_resolver(OwnCertificate::new(self, Vec::new())?))
    }

    /// Offers HTTP/2 and HTTP/1.1. It shows the CA too, for clients that know only its digest.
    pub fn server_config(&self, client_auth: ClientAuth) -> Result<ServerConfig, TlsError> {
        let mut verifier = WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider());
        if client_auth == ClientAuth::Optional {
            verifier = verifier.allow_unauthenticated();
        }
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build()?)
            .with_cert_resolver(OwnCertificate::new(self, certificates(&self.ca_pem)?)?);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    fn roots(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.ca_pem)? {
            roots.add(certificate)?;
        }
        Ok(roots)
    }
}

/// Why a handshake failed, if it was for want of trust on either side.
pub(crate) fn distrust(error: &io::Error) -> Option<&'static str> {
    use rustls::Error::{AlertReceived, InvalidCertificate};
    Some(match error.get_ref()?.downcast_ref()? {
        // Every cluster's CA has the same name, so another's shows as a bad signature.
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is from another CA"
        }
        InvalidCertificate(CertificateError::ExpiredContext { .. }) => "its certificate has expired",
        InvalidCertificate(CertificateError::NotValidYetContext { .. }) => {
            "its certificate is not valid yet, so one of the two clocks is wrong"
        }
        AlertReceived(AlertDescription::UnknownCA | AlertDescription::DecryptError) => "it expects another CA",
        AlertReceived(AlertDescription::CertificateExpired) => "by its clock, our certificate is not valid now",
        _ => return None,
    })
}

pub(crate) fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, rustls::pki_types::pem::Error> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    if all.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound) } else { Ok(all) }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the provider that has needs CMake")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
