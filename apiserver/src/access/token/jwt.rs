//! JSON Web Tokens, signed with ES256.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

pub struct SigningKey {
    pair: EcdsaKeyPair,
    /// Encoded, and the same in every token. Only this one is accepted, so a token cannot choose its algorithm.
    header: String,
}

impl SigningKey {
    pub fn from_pem(pem: &str) -> Result<Self, String> {
        let read = || {
            let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok()?;
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_pkcs8_der(), &SystemRandom::new())
                .ok()
        };
        let pair = read().ok_or("the key that signs tokens is not a P-256 private key in PKCS#8 PEM")?;
        let id = BASE64.encode(digest(&SHA256, pair.public_key().as_ref()));
        Ok(Self { header: BASE64.encode(json!({"alg": "ES256", "kid": id}).to_string()), pair })
    }

    /// Fails only if the system has no randomness to give.
    pub fn sign(&self, claims: &[u8]) -> Option<String> {
        let signed = format!("{}.{}", self.header, BASE64.encode(claims));
        let signature = self.pair.sign(&SystemRandom::new(), signed.as_bytes()).ok()?;
        Some(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// The claims of a token that this key signed.
    pub fn verify(&self, token: &[u8]) -> Option<Vec<u8>> {
        let (signed, signature) = str::from_utf8(token).ok()?.rsplit_once('.')?;
        let claims = signed.strip_prefix(&self.header)?.strip_prefix('.')?;
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.pair.public_key().as_ref());
        key.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        BASE64.decode(claims).ok()
    }
}
