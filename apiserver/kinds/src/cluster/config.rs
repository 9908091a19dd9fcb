//! ConfigMap and Secret. No message here ever shows a value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Map, Value};

use crate::built_in::{BuiltIn, Selectable};
use crate::check::Field;
use crate::edit::Edit;
use crate::format::CONFIG_KEY;
use crate::table::{AGE, Cell, NAME, column};

const MAX_DATA_BYTES: usize = 1 << 20;

pub(super) fn config_map() -> BuiltIn {
    let count = |map: &Value| (map["data"].entries().count() + map["binaryData"].entries().count()).into();
    BuiltIn {
        short_names: &["cm"],
        check: check_config_map,
        check_update: check_immutable,
        layout: vec![NAME, column("Data", Cell::Computed(count)), AGE],
        ..BuiltIn::plain(kinds::CONFIG_MAP)
    }
}

pub(super) fn secret() -> BuiltIn {
    BuiltIn {
        defaults: |secret| {
            // `stringData` is a way to write, and is never stored.
            for (key, text) in secret.remove("stringData").unwrap_or_default().entries() {
                secret.member_mut("data").set(key, STANDARD.encode(text.text()));
            }
            secret.or("type", "Opaque");
        },
        check: check_secret,
        check_update: |secret, old| check_immutable(secret.immutable(old, &["type"]), old),
        selectable: &[Selectable::Text("type")],
        layout: vec![
            NAME,
            column("Type", Cell::Text("type")),
            column("Data", Cell::Count("data")).typed("string"),
            AGE,
        ],
        ..BuiltIn::plain(kinds::SECRET)
    }
}

fn decoded_len(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

/// Checks the keys, and returns the size of the values.
fn check_data(data: Field, size: fn(&str) -> usize) -> usize {
    data.map().map(|(key, entry)| size(entry.text_is(key, CONFIG_KEY).text())).sum()
}

fn check_config_map(map: Field) {
    let (text, binary) = (map.at("data"), map.at("binaryData"));
    for (key, entry) in text.map().filter(|(key, _)| binary.has(key)) {
        entry.invalid_text(key, "duplicate of key present in binaryData");
    }
    if check_data(text, str::len) + check_data(binary, decoded_len) > MAX_DATA_BYTES {
        map.at("[]").too_long(MAX_DATA_BYTES);
    }
}

fn check_secret(secret: Field) {
    let data = secret.at("data");
    if check_data(data, decoded_len) > MAX_DATA_BYTES {
        data.too_long(MAX_DATA_BYTES);
    }
    let require = |key| {
        if !data.has(key) {
            data.key(key).missing("");
        }
    };
    let require_json = |key| {
        require(key);
        let bytes = data[key].as_str().map(|text| STANDARD.decode(text).unwrap_or_default());
        if bytes.is_some_and(|bytes| serde_json::from_slice::<Option<Map<String, Value>>>(&bytes).is_err()) {
            data.key(key).invalid_text("<secret contents redacted>", "must be a JSON object");
        }
    };
    match secret["type"].text() {
        "kubernetes.io/service-account-token" => {
            secret.at("metadata.annotations").key("kubernetes.io/service-account.name").required();
        }
        "kubernetes.io/dockercfg" => require_json(".dockercfg"),
        "kubernetes.io/dockerconfigjson" => require_json(".dockerconfigjson"),
        "kubernetes.io/basic-auth" if !data.has("username") && !data.has("password") => {
            ["username", "password"].into_iter().for_each(require);
        }
        "kubernetes.io/ssh-auth" => _ = data.key("ssh-privatekey").required(),
        "kubernetes.io/tls" => ["tls.crt", "tls.key"].into_iter().for_each(require),
        _ => {}
    }
}

fn check_immutable(object: Field, old: &Value) {
    if old["immutable"].is_true() {
        object.frozen(old, &["immutable", "data", "binaryData"], "field is immutable when `immutable` is set");
    }
}
