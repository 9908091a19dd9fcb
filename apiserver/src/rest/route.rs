//! What a path names.

use kelpie_api::{Name, Status};
use percent_encoding::percent_decode_str;

use crate::server::Target;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// `healthz`, `livez` or `readyz`, and one check of it or none.
    Health(Name, Option<Name>),
    Version,
    /// With the segments after `/metrics`.
    Metrics(Vec<Name>),
    Document(Document),
    /// `watch` is the old spelling, with `/watch/` in the path.
    Resource {
        target: Target,
        watch: bool,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Document {
    Paths,
    CoreVersions,
    Groups,
    Group(Name),
    Resources {
        group: Name,
        version: Name,
    },
    OpenApiV2,
    OpenApiIndex,
    /// As in `apis/apps/v1`.
    OpenApiGroup(String),
}

impl Route {
    pub fn parse(path: &str) -> Result<Self, Status> {
        let decode = |segment| match percent_decode_str(segment).decode_utf8() {
            Ok(text) if !text.contains('/') => Ok(Name::new(text)),
            _ => Err(Status::bad_request(format!("the path segment {segment:?} is not UTF-8, or holds a '/'"))),
        };
        let segments =
            path.split('/').filter(|segment| !segment.is_empty()).map(decode).collect::<Result<Vec<_>, _>>()?;
        let segments: Vec<&str> = segments.iter().map(Name::as_str).collect();
        Ok(match segments[..] {
            [probe @ ("healthz" | "livez" | "readyz")] => Self::Health(probe.into(), None),
            [probe @ ("healthz" | "livez" | "readyz"), check] => Self::Health(probe.into(), Some(check.into())),
            ["version"] => Self::Version,
            ["metrics", ref below @ ..] => Self::Metrics(below.iter().map(Name::new).collect()),
            [] => Self::Document(Document::Paths),
            ["api"] => Self::Document(Document::CoreVersions),
            ["apis"] => Self::Document(Document::Groups),
            ["apis", group] => Self::Document(Document::Group(group.into())),
            ["api", version, ref rest @ ..] => Self::within("", version, rest),
            ["apis", group, version, ref rest @ ..] => Self::within(group, version, rest),
            ["openapi", "v2"] => Self::Document(Document::OpenApiV2),
            ["openapi", "v3"] => Self::Document(Document::OpenApiIndex),
            ["openapi", "v3", ref rest @ ..] => Self::Document(Document::OpenApiGroup(rest.join("/"))),
            _ => Self::Unknown,
        })
    }

    fn within(group: &str, version: &str, segments: &[&str]) -> Self {
        let (group, version) = (group.into(), version.into());
        let (watch, segments) = match segments {
            [] => return Self::Document(Document::Resources { group, version }),
            ["watch", rest @ ..] => (true, rest),
            rest => (false, rest),
        };
        let (namespace, segments) = match segments {
            // These are subresources of the namespace itself, not kinds within it.
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", segments),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            rest => ("", rest),
        };
        if !(1..=3).contains(&segments.len()) {
            return Self::Unknown;
        }
        let part = |index: usize| segments.get(index).map(Name::new).unwrap_or_default();
        let target = Target {
            group,
            version,
            namespace: namespace.into(),
            plural: part(0),
            name: part(1),
            subresource: part(2),
        };
        Self::Resource { target, watch }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_name_their_parts() {
        for (path, want) in [
            ("/api/v1/pods/", "|v1||pods||"),
            ("/api/v1/namespaces/shop", "|v1||namespaces|shop|"),
            ("/api/v1/namespaces/shop/finalize", "|v1||namespaces|shop|finalize"),
            ("/api/v1/watch/namespaces/shop/pods", "|v1|shop|pods||"),
            ("/apis/apps/v1/namespaces/shop/deployments/web/scale", "apps|v1|shop|deployments|web|scale"),
            (
                "/apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab",
                "rbac.authorization.k8s.io|v1||clusterroles|a:b|",
            ),
        ] {
            let Ok(Route::Resource { target: t, .. }) = Route::parse(path) else { panic!("{path} is not a resource") };
            assert_eq!([t.group, t.version, t.namespace, t.plural, t.name, t.subresource].join("|"), want);
        }
        assert_eq!(Route::parse("/api/v1/nodes/a/b/c"), Ok(Route::Unknown));
        assert_eq!(Route::parse("/apis/"), Ok(Route::Document(Document::Groups)));
        assert!(Route::parse("/api/v1/nodes/a%2Fb").is_err() && Route::parse("/api/v1/nodes/%ff").is_err());
    }
}
