//! The cluster's certificate authority.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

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
        let mut params = params(user, hosts, CERTIFICATE_LIFETIME)?;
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
        let key = generate_key()?;
        Ok(Credentials {
            ca_pem: self.certificate_pem.clone(),
            certificate_pem: params.signed_by(&key, &issuer)?.pem(),
            key_pem: key.serialize_pem(),
        })
    }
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
