//! Which certificates a webhook may present.

use std::sync::Arc;
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tower::BoxError;

/// Where Debian, Red Hat and Alpine keep the machine's roots.
const SYSTEM_ROOTS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// `ca_bundle` is as a configuration has it.
pub fn client_config(ca_bundle: &str) -> Result<ClientConfig, BoxError> {
    let pem = if ca_bundle.is_empty() {
        let mut paths = env::var_os("SSL_CERT_FILE").into_iter().chain(SYSTEM_ROOTS.map(Into::into));
        paths
            .find_map(|path| fs::read(path).ok())
            .ok_or("it has no caBundle, and this machine has no root certificates")?
    } else {
        BASE64_STANDARD.decode(ca_bundle)?
    };
    let bundle: Vec<CertificateDer> = CertificateDer::pem_slice_iter(&pem).filter_map(Result::ok).collect();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(bundle.iter().cloned());
    if roots.is_empty() {
        return Err("its caBundle holds no certificate in PEM".into());
    }
    #[expect(deprecated, reason = "the provider that replaces ring's needs CMake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { bundle, by_chain }))
        .with_no_client_auth())
}

/// Also accepts a certificate that is itself in the bundle, as Go does. Many hooks serve with the one that
/// `openssl req -x509` makes, which is marked as a CA's, and which rustls alone refuses for that.
#[derive(Debug)]
struct Verifier {
    bundle: Vec<CertificateDer<'static>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.bundle.iter().any(|trusted| trusted[..] == certificate[..]) {
            return self.by_chain.verify_server_cert(certificate, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
        if parsed.validity().is_valid() {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::Expired.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}
