//! The cluster's certificate authority.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData,
};
use ring::rand::{SecureRandom, SystemRandom};

use crate::tls::certificates;
use crate::{Credentials, TlsError};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const AUTHORITY_LIFETIME: Duration = YEAR.saturating_mul(10);
const CERTIFICATE_LIFETIME: Duration = YEAR;
/// Certificates start this far in the past, so that a machine whose clock is behind accepts them.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Authority {
    pub certificate_pem: String,
    pub key_pem: String,
}

impl Authority {
    pub fn generate() -> Result<Self, TlsError> {
        let key = generate_key()?;
        let mut params = params("kelpie-ca", &[], AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self { certificate_pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
    }

    /// A new key and certificate for `user`. With `hosts` (names or addresses), it can also serve as those.
    pub fn issue(&self, user: &str, group: Option<&str>, hosts: &[String]) -> Result<Credentials, TlsError> {
        self.issue_to(&Subject { user, group, hosts, lifetime: CERTIFICATE_LIFETIME })
    }

    pub fn issue_to(&self, subject: &Subject) -> Result<Credentials, TlsError> {
        let key = generate_key()?;
        Ok(Credentials {
            ca_pem: self.certificate_pem.clone(),
            certificate_pem: self.sign(subject, &key)?,
            key_pem: key.serialize_pem(),
            file: None,
        })
    }

    /// A certificate for the key of an [`Application`]. Whatever else the request asks for is ignored.
    pub fn certify(&self, subject: &Subject, request_der: &[u8]) -> Result<String, TlsError> {
        self.sign(subject, &CertificateSigningRequestParams::from_der(&request_der.into())?.public_key)
    }

    fn sign(&self, subject: &Subject, key: &impl PublicKeyData) -> Result<String, TlsError> {
        let Subject { user, group, hosts, lifetime } = *subject;
        let mut params = params(user, hosts, lifetime)?;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if !hosts.is_empty() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let issuer = Issuer::from_ca_cert_pem(&self.certificate_pem, KeyPair::from_pem(&self.key_pem)?)?;
        Ok(params.signed_by(key, &issuer)?.pem())
    }
}

/// What a certificate says.
pub struct Subject<'a> {
    pub user: &'a str,
    pub group: Option<&'a str>,
    pub hosts: &'a [String],
    pub lifetime: Duration,
}

/// A new key that stays on this machine, and the request that has it certified.
pub struct Application {
    pub key_pem: String,
    pub request_der: Vec<u8>,
}

impl Application {
    pub fn generate() -> Result<Self, TlsError> {
        let key = generate_key()?;
        let request = CertificateParams::default().serialize_request(&key)?;
        Ok(Self { key_pem: key.serialize_pem(), request_der: request.der().to_vec() })
    }
}

/// Also true of what is no certificate.
pub fn has_expired(certificate_pem: &str) -> bool {
    let is_valid = |der: &[u8]| x509_parser::parse_x509_certificate(der).is_ok_and(|(_, it)| it.validity().is_valid());
    !certificates(certificate_pem).is_ok_and(|chain| is_valid(&chain[0]))
}

/// The digest of a CA's certificate, by which a token names its cluster.
pub fn pin(ca_pem: &str) -> Result<String, TlsError> {
    Ok(digest(&certificates(ca_pem)?[0]))
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

/// Fit for secrets.
pub fn random_hex(digits: usize) -> Result<String, TlsError> {
    let mut bytes = vec![0; digits / 2];
    SystemRandom::new().fill(&mut bytes).map_err(|_| rustls::Error::FailedToGetRandomBytes)?;
    Ok(hex(&bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A P-256 key in PKCS#8 form, for signing things other than certificates.
pub fn generate_key_pem() -> Result<String, TlsError> {
    Ok(generate_key()?.serialize_pem())
}

/// rcgen's default is P-384, which makes a handshake several times slower.
fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

fn params(common_name: &str, hosts: &[String], lifetime: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = SystemTime::now();
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + lifetime).into();
    Ok(params)
}
