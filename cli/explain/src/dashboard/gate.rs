//! Who may see the dashboard: a browser that has presented a one-time token.
//!
//! Every user of the machine can reach a loopback port, and so can every page that the browser has open.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::{COOKIE, HOST, LOCATION, SET_COOKIE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};

use super::{Reply, text};

const COOKIE_PREFIX: &str = "kelpie-session=";

type Announce = Box<dyn Fn(&str) + Send + Sync>;

pub struct Gate {
    token: Mutex<String>,
    announce: Announce,
    session: String,
    /// Browsers send a cookie to every port of its host. Tied to a path that other servers cannot guess, it stays here.
    folder: String,
}

impl Gate {
    /// `announce` is given each token, the first at once.
    pub fn new(announce: Announce) -> Self {
        let token = secret();
        announce(&token);
        Self { token: token.into(), announce, session: secret(), folder: format!("/{}/", &secret()[..16]) }
    }

    /// The path that a request may have, below the secret folder; or the whole reply.
    pub fn admit<'a>(&self, request: &'a Parts, token: &str) -> Result<&'a str, Box<Reply>> {
        // A name that somebody else's DNS points at this machine would make their page the same origin.
        let host = request.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        if !host.is_some_and(|host| matches!(host.host(), "127.0.0.1" | "localhost" | "[::1]")) {
            return Err(text(StatusCode::FORBIDDEN, "The dashboard answers only as 127.0.0.1 or localhost.").into());
        }
        if self.redeem(token) {
            let Self { session, folder, .. } = self;
            let cookie = format!("{COOKIE_PREFIX}{session}; Path={folder}; HttpOnly; SameSite=Lax");
            let value = |text: &str| HeaderValue::try_from(text).expect("base64 is fit for a header");
            let mut reply = text(StatusCode::SEE_OTHER, "");
            reply.headers_mut().extend([(LOCATION, value(folder)), (SET_COOKIE, value(&cookie))]);
            return Err(reply.into());
        }
        let cookies = request.headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
        let mut sessions =
            cookies.flat_map(|header| header.split(';')).filter_map(|it| it.trim().strip_prefix(COOKIE_PREFIX));
        let path = request.uri.path().strip_prefix(&self.folder);
        let refusal = "Open the latest link that `kelpie dashboard` has printed. Each link works once.";
        path.filter(|_| sessions.any(|session| is_same(session, &self.session)))
            .ok_or_else(|| text(StatusCode::FORBIDDEN, refusal).into())
    }

    fn redeem(&self, offered: &str) -> bool {
        let mut token = self.token.lock();
        let is_right = is_same(offered, &token);
        if is_right {
            *token = secret();
            (self.announce)(&token);
        }
        is_right
    }
}

fn secret() -> String {
    let bytes: [u8; 24] = generate(&SystemRandom::new()).expect("the kernel has random numbers").expose();
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// Digests are compared, so that the time taken says nothing about the secret.
fn is_same(offered: &str, secret: &str) -> bool {
    digest(&SHA256, offered.as_bytes()).as_ref() == digest(&SHA256, secret.as_bytes()).as_ref()
}
