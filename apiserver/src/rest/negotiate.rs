//! Chooses the form of a reply from the `Accept` header. Replies are JSON or YAML, never protobuf: every
//! client that asks for that also takes JSON.

use http::HeaderMap;
use http::header::{ACCEPT, USER_AGENT};
use kelpie_api::Status;

use super::query::Query;
use crate::view::{Form, Included};
use crate::write::JSON;

pub const YAML: &str = "application/yaml";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Compact,
    Indented,
    Yaml,
}

/// People get indented JSON: those who ask, and, as upstream, those who use curl, wget or a browser.
pub fn style(headers: &HeaderMap, query: &Query) -> Style {
    let agent = headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    let is_person = || ["curl", "Wget", "Mozilla"].iter().any(|program| agent.starts_with(program.as_bytes()));
    match wishes(headers).first() {
        Some(wish) if wish.yaml => Style::Yaml,
        _ if query.boolean("pretty").unwrap_or_else(is_person) => Style::Indented,
        _ => Style::Compact,
    }
}

/// One entry of `Accept` that can be met, with the parameters that ask for another type of object.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wish<'a> {
    pub kind: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub yaml: bool,
}

/// The most wanted first.
pub fn wishes(headers: &HeaderMap) -> Vec<Wish<'_>> {
    let entries =
        headers.get_all(ACCEPT).iter().filter_map(|header| header.to_str().ok()).flat_map(|header| header.split(','));
    let mut entries = entries.filter(|entry| !entry.trim().is_empty()).peekable();
    if entries.peek().is_none() {
        return vec![Wish::default()];
    }
    let mut wishes: Vec<(f32, Wish)> = entries.filter_map(parse).collect();
    wishes.sort_by(|a, b| b.0.total_cmp(&a.0));
    wishes.into_iter().map(|(_, wish)| wish).collect()
}

fn parse(entry: &str) -> Option<(f32, Wish<'_>)> {
    let mut parts = entry.split(';').map(str::trim);
    let media = parts.next().filter(|media| matches!(*media, JSON | YAML | "application/*" | "*/*"))?;
    let (mut quality, mut wish) = (1.0, Wish { yaml: media == YAML, ..Wish::default() });
    for (key, value) in parts.filter_map(|part| part.split_once('=')) {
        match key {
            "as" => wish.kind = value,
            "g" => wish.group = value,
            "v" => wish.version = value,
            "q" => quality = value.parse().unwrap_or(0.0),
            _ => {}
        }
    }
    Some((quality, wish))
}

pub fn form(headers: &HeaderMap, include_object: &str, is_list: bool) -> Result<Form, Status> {
    let included = || match include_object {
        "" | "Metadata" => Ok(Included::Metadata),
        "None" => Ok(Included::Nothing),
        "Object" => Ok(Included::Whole),
        other => {
            Err(Status::bad_request(format!("includeObject: {other:?} is not 'Metadata', 'Object', 'None', or empty")))
        }
    };
    let partial = if is_list { "PartialObjectMetadataList" } else { "PartialObjectMetadata" };
    for wish in wishes(headers) {
        let version =
            ["v1", "v1beta1"].into_iter().find(|&version| wish.version == version && wish.group == "meta.k8s.io");
        match (wish.kind, version) {
            ("", _) => return Ok(Form::Whole),
            ("Table", Some(version)) => return Ok(Form::Table(version, included()?)),
            (kind, Some(version)) if kind == partial => return Ok(Form::Metadata(version)),
            _ => {}
        }
    }
    let message = format!("only the following media types are accepted: {JSON}, {YAML}, also as Table or {partial}");
    Err(Status::new(406, "NotAcceptable", message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_wish_that_can_be_met_wins() {
        let partial = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        for (accept, is_list, want) in [
            ("", false, Ok(Form::Whole)),
            ("application/vnd.kubernetes.protobuf, */*", false, Ok(Form::Whole)),
            ("application/vnd.kubernetes.protobuf", false, Err(406)),
            (
                "application/json;as=Table;v=v1;g=meta.k8s.io,application/json",
                true,
                Ok(Form::Table("v1", Included::Metadata)),
            ),
            ("application/json;as=Table;v=v9;g=meta.k8s.io,application/json", true, Ok(Form::Whole)),
            (&format!("application/json;q=0.5, {partial}"), true, Ok(Form::Metadata("v1"))),
            (partial, false, Err(406)),
        ] {
            let headers = HeaderMap::from_iter([(ACCEPT, accept.parse().unwrap())]);
            assert_eq!(form(&headers, "", is_list).map_err(|status| status.code), want, "{accept}");
        }
    }
}
