//! The certificate that one side shows in a handshake, which may be replaced while it runs.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::{Credentials, TlsError, certificates, provider};

#[derive(Debug)]
pub struct OwnCertificate {
    file: Option<PathBuf>,
    /// Shown after the certificate.
    issuers: Vec<CertificateDer<'static>>,
    current: Mutex<Arc<CertifiedKey>>,
}

impl OwnCertificate {
    pub fn new(credentials: &Credentials, issuers: Vec<CertificateDer<'static>>) -> Result<Arc<Self>, TlsError> {
        let current = load(certificates(&credentials.certificate_pem)?, &issuers, &credentials.key_pem)?;
        Ok(Arc::new(Self { file: credentials.file.clone(), issuers, current: Mutex::new(current) }))
    }

    /// Reading a small file costs little beside a handshake. If it cannot be used, the last good one stands.
    fn latest(&self) -> Arc<CertifiedKey> {
        let mut current = self.current.lock();
        if let Some(pem) = self.file.as_ref().and_then(|file| std::fs::read_to_string(file).ok())
            && let Ok(chain) = certificates(&pem)
            && chain.first() != current.cert.first()
            && let Ok(renewed) = load(chain, &self.issuers, &pem)
        {
            *current = renewed;
        }
        current.clone()
    }
}

fn load(
    mut chain: Vec<CertificateDer<'static>>,
    issuers: &[CertificateDer<'static>],
    key_pem: &str,
) -> Result<Arc<CertifiedKey>, TlsError> {
    chain.extend_from_slice(issuers);
    chain.dedup();
    Ok(Arc::new(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key_pem.as_bytes())?, &provider())?))
}

impl ResolvesServerCert for OwnCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.latest())
    }
}

impl ResolvesClientCert for OwnCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.latest())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
