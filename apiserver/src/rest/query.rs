//! Query parameters, and the options that they stand for.

use kelpie_api::{Cause, CauseKind, Kind, Revision, Status};
use serde_json::json;

use crate::read::{Continue, Freshness, Paging};
use crate::write::DeleteOptions;

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// Empty if absent.
    pub fn text(&self, key: &str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    /// As in Go's decoder, all but `0` and `false` are true; Python sends `True`.
    pub fn boolean(&self, key: &str) -> Option<bool> {
        self.all(key).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn flag(&self, key: &str) -> bool {
        self.boolean(key) == Some(true)
    }

    pub fn number(&self, key: &str) -> Result<Option<i64>, Status> {
        let parse =
            |text: &str| text.parse().map_err(|_| Status::bad_request(format!("{key}: {text:?} is not an integer")));
        self.all(key).next().filter(|text| !text.is_empty()).map(parse).transpose()
    }

    /// `options` is the kind that a refusal names, such as `CreateOptions`.
    pub fn dry_run(&self, options: &'static str) -> Result<bool, Status> {
        let stages: Vec<&str> = self.all("dryRun").collect();
        if stages.iter().any(|&stage| stage != "All") {
            let cause =
                Cause::new(CauseKind::NotSupported, "dryRun", Some(&json!(stages)), r#"supported values: "All""#);
            return Err(invalid(options, cause));
        }
        Ok(!stages.is_empty())
    }

    /// For a delete without a body.
    pub fn delete_options(&self) -> Result<DeleteOptions, Status> {
        DeleteOptions::read(&json!({
            "gracePeriodSeconds": self.number("gracePeriodSeconds")?,
            "propagationPolicy": self.all("propagationPolicy").next(),
            "orphanDependents": self.boolean("orphanDependents"),
            "preconditions": {"uid": self.text("uid"), "resourceVersion": self.text("resourceVersion")},
        }))
    }

    /// What `resourceVersion` means for a get or a watch.
    pub fn freshness(&self) -> Result<Freshness, Status> {
        match self.text("resourceVersion") {
            "" => Ok(Freshness::Latest),
            "0" => Ok(Freshness::Any),
            text => text.parse().map(|revision| Freshness::NotOlderThan(Revision(revision))).map_err(|_| {
                Status::bad_request(format!("invalid resource version: {text:?} is not one that this API gave"))
            }),
        }
    }

    pub fn list_options(&self) -> Result<(Freshness, Paging), Status> {
        let (freshness, token) = (self.freshness()?, self.text("continue"));
        let limit = self.number("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|&limit| limit > 0);
        if self.boolean("sendInitialEvents").is_some() {
            return Err(forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list"));
        }
        let refuse = |why: &str| Err(forbidden("resourceVersionMatch", &format!("resourceVersionMatch {why}")));
        let freshness = match (self.text("resourceVersionMatch"), freshness) {
            ("", Freshness::NotOlderThan(_)) if !token.is_empty() => {
                return Err(Status::bad_request("specifying resource version is not allowed when using continue"));
            }
            ("", Freshness::NotOlderThan(revision)) if limit.is_some() => Freshness::Exact(revision),
            ("", freshness) => freshness,
            (_, Freshness::Latest) => return refuse("is forbidden unless resourceVersion is provided"),
            _ if !token.is_empty() => return refuse("is forbidden when continue is provided"),
            ("Exact", Freshness::NotOlderThan(revision)) => Freshness::Exact(revision),
            ("Exact", _) => return refuse(r#""exact" is forbidden for resourceVersion "0""#),
            ("NotOlderThan", freshness) => freshness,
            (other, _) => {
                let detail = r#"supported values: "Exact", "NotOlderThan", """#;
                return Err(invalid(
                    "ListOptions",
                    Cause::new(CauseKind::NotSupported, "resourceVersionMatch", Some(&json!(other)), detail),
                ));
            }
        };
        let resume = (!token.is_empty()).then(|| Continue::parse(token)).transpose()?;
        // As upstream does, a list of any version comes whole: informers ask so, and it saves them the round trips.
        Ok((freshness, Paging { limit: limit.filter(|_| freshness != Freshness::Any || resume.is_some()), resume }))
    }

    /// Whether a watch begins with the objects that exist, if the caller has said.
    pub fn initial_events(&self) -> Result<Option<bool>, Status> {
        match (self.boolean("sendInitialEvents"), self.text("resourceVersionMatch")) {
            (None, "") => Ok(None),
            (None, _) => Err(forbidden(
                "resourceVersionMatch",
                "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
            )),
            (Some(send), "NotOlderThan") => Ok(Some(send)),
            _ => Err(forbidden(
                "resourceVersionMatch",
                "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
            )),
        }
    }
}

/// A 422 about the options of a request.
pub fn invalid(options: &'static str, cause: Cause) -> Status {
    Status::invalid(&Kind::cluster("meta.k8s.io", "v1", options, ""), "", vec![cause])
}

fn forbidden(field: &str, why: &str) -> Status {
    invalid("ListOptions", Cause::new(CauseKind::Forbidden, field, None, why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lists_version_means_what_it_does_upstream() {
        let (exact, newer) = (Freshness::Exact(Revision(7)), Freshness::NotOlderThan(Revision(7)));
        for (query, want) in [
            ("", Ok((Freshness::Latest, None))),
            ("limit=5", Ok((Freshness::Latest, Some(5)))),
            ("limit=-1", Ok((Freshness::Latest, None))),
            ("resourceVersion=0&limit=5", Ok((Freshness::Any, None))),
            ("resourceVersion=7", Ok((newer, None))),
            ("resourceVersion=7&limit=5", Ok((exact, Some(5)))),
            ("resourceVersion=7&limit=5&resourceVersionMatch=NotOlderThan", Ok((newer, Some(5)))),
            ("resourceVersion=7&resourceVersionMatch=Exact", Ok((exact, None))),
            ("resourceVersion=0&resourceVersionMatch=Exact", Err(422)),
            ("resourceVersionMatch=NotOlderThan", Err(422)),
            ("resourceVersion=7&continue=x", Err(400)),
            ("resourceVersion=seven", Err(400)),
            ("continue=x", Err(400)),
            ("limit=many", Err(400)),
        ] {
            let options = Query::parse(query).list_options();
            assert_eq!(
                options.map(|(freshness, paging)| (freshness, paging.limit)).map_err(|status| status.code),
                want,
                "{query}"
            );
        }
    }
}
