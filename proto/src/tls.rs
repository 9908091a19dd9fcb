//! Turns PEM credentials into TLS settings.

use std::fmt;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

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
#[derive(Clone)]
pub struct Credentials {
    pub ca_pem: String,
    /// Empty, with the key, for a client that authenticates by token.
    pub certificate_pem: String,
    pub key_pem: String,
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
        Ok(builder.with_client_auth_cert(certificates(&self.certificate_pem)?, self.key()?)?)
    }

    /// Offers HTTP/2 and HTTP/1.1.
    pub fn server_config(&self, client_auth: ClientAuth) -> Result<ServerConfig, TlsError> {
        let mut verifier = WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider());
        if client_auth == ClientAuth::Optional {
            verifier = verifier.allow_unauthenticated();
        }
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(certificates(&self.certificate_pem)?, self.key()?)?;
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

    fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        Ok(PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes())?)
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, rustls::pki_types::pem::Error> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    if all.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound) } else { Ok(all) }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the provider that has needs CMake")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
