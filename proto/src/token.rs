//! Join tokens. One proves to the cluster that its holder was invited, and to its holder which cluster answers.
//!
//! A token is `kelpie1.ROLE.ID.EXPIRY.PIN.SEAL`. It is sealed with the CA's key rather than stored, so any server
//! can make or check one.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ring::hmac;

use crate::TlsError;
use crate::pki::{self, Authority};

const PREFIX: &str = "kelpie1";
const ID_DIGITS: usize = 12;
const PIN_DIGITS: usize = 64;
const SEAL_DIGITS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Agent,
    /// A server holds the CA's key, so such a token is worth the whole cluster.
    Server,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Agent => "agent",
            Self::Server => "server",
        })
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Agent, Self::Server].into_iter().find(|role| role.to_string() == text).ok_or("expected agent or server")
    }
}

/// It has no `Debug`, to keep it out of logs.
#[derive(Clone)]
pub struct Token {
    pub role: Role,
    /// Names the token in logs, and for revoking it. It is no secret.
    pub id: String,
    /// In Unix time.
    pub expires_s: u64,
    /// See [`pki::pin`].
    pub pin: String,
    seal: String,
}

impl Token {
    pub fn new(authority: &Authority, role: Role, lifetime: Duration) -> Result<Self, TlsError> {
        let expires_s = unix_seconds(SystemTime::now() + lifetime);
        let (id, pin) = (pki::random_hex(ID_DIGITS)?, pki::pin(&authority.certificate_pem)?);
        let unsealed = Self { role, id, expires_s, pin, seal: String::new() };
        Ok(Self { seal: unsealed.right_seal(authority), ..unsealed })
    }

    pub fn is_sealed_by(&self, authority: &Authority) -> bool {
        // Between digests, the time that a comparison takes tells nothing about the seal.
        pki::digest(self.seal.as_bytes()) == pki::digest(self.right_seal(authority).as_bytes())
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        unix_seconds(now) >= self.expires_s
    }

    pub fn is_id(text: &str) -> bool {
        is_hex(text, ID_DIGITS)
    }

    fn body(&self) -> String {
        format!("{PREFIX}.{}.{}.{}.{}", self.role, self.id, self.expires_s, self.pin)
    }

    fn right_seal(&self, authority: &Authority) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, authority.key_pem.trim().as_bytes());
        pki::hex(&hmac::sign(&key, self.body().as_bytes()).as_ref()[..SEAL_DIGITS / 2])
    }
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.body(), self.seal)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the token is not valid: it is not a whole join token; copy all of one that `kelpie token` prints")]
pub struct MalformedToken;

impl FromStr for Token {
    type Err = MalformedToken;

    fn from_str(text: &str) -> Result<Self, MalformedToken> {
        let parts: Vec<&str> = text.trim().splitn(7, '.').collect();
        let [PREFIX, role, id, expires, pin, seal] = parts[..] else { return Err(MalformedToken) };
        // The seal is left to the server, so that its log shows a mistyped token too.
        let is_whole = Self::is_id(id) && is_hex(pin, PIN_DIGITS);
        let (role, expires_s) =
            role.parse().ok().zip(expires.parse().ok()).filter(|_| is_whole).ok_or(MalformedToken)?;
        Ok(Self { role, id: id.into(), expires_s, pin: pin.into(), seal: seal.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_as_it_was_made() {
        let (authority, hour) = (Authority::generate().unwrap(), Duration::from_secs(3600));
        let token = Token::new(&authority, Role::Agent, hour).unwrap();
        let text = token.to_string();
        let holds = |text: &str| text.parse::<Token>().is_ok_and(|token| token.is_sealed_by(&authority));
        assert!(holds(&format!(" {text}\n")));
        for altered in [
            text.replace("agent", "server"),
            text.replace(&token.expires_s.to_string(), &(token.expires_s + 1).to_string()),
            text.replace(&token.id, "000000000000"),
            text[..text.len() - 1].to_owned(),
            format!("{text}.0"),
            Token::new(&Authority::generate().unwrap(), Role::Agent, hour).unwrap().to_string(),
        ] {
            assert!(!holds(&altered), "{altered}");
        }
        assert!(!token.has_expired(SystemTime::now()) && token.has_expired(SystemTime::now() + hour));
    }
}
