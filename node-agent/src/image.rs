//! Image names, and the one image that needs no registry.

use std::io;

use ring::digest::{SHA256, digest};
use serde_json::json;

/// Runtimes keep what they have imported, so the tag must change whenever `image/main.c` does.
const LOCAL_IMAGE: &str = "localhost/kelpie-pod:1";
const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kelpie-pod"));

/// The image that every agent can supply by itself. Without arguments it sleeps; with
/// `serve [PORT [TEXT]]` it answers HTTP requests with its host name and the text.
pub fn local_image() -> &'static str {
    LOCAL_IMAGE
}

/// The local image as `docker save` would write it. The bytes are always the same, so agents that
/// import it at the same moment import one image.
pub(crate) fn local_archive() -> io::Result<Vec<u8>> {
    let layer = archive(&[("kelpie-pod", PROGRAM)])?;
    let config = json!({
        "architecture": crate::machine::ARCHITECTURE,
        "os": "linux",
        "config": {"Entrypoint": ["/kelpie-pod"], "User": "65535:65535"},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [LOCAL_IMAGE], "Layers": ["layer.tar"]}]);
    archive(&[
        ("layer.tar", &layer),
        ("config.json", config.to_string().as_bytes()),
        ("manifest.json", manifest.to_string().as_bytes()),
    ])
}

fn archive(files: &[(&str, &[u8])]) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        builder.append_data(&mut header, path, *content)?;
    }
    builder.into_inner()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An image's name, taken apart. Holding one proves that the name is safe to put in a URL.
#[derive(Debug, PartialEq)]
pub(crate) struct Reference<'a> {
    /// With its registry, if the name gave one.
    pub repository: &'a str,
    /// The digest if there is one, else the tag.
    pub version: &'a str,
}

impl<'a> Reference<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (tagged, digest) = name.split_once('@').map_or((name, None), |(tagged, digest)| (tagged, Some(digest)));
        let (repository, tag) =
            tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((tagged, "latest"));
        let reference = Self { repository, version: digest.unwrap_or(tag) };
        let is_word = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte))
        };
        let is_lowercase = !reference.split().1.contains(|letter: char| letter.is_ascii_uppercase() || letter == ':');
        (is_lowercase && repository.split('/').chain([tag]).chain(digest).all(is_word)).then_some(reference)
    }

    /// The registry, and the path within it.
    pub fn split(&self) -> (&'a str, &'a str) {
        let explicit =
            self.repository.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
        explicit.unwrap_or(("docker.io", self.repository))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_into_registry_path_and_version() {
        for (name, want) in [
            ("nginx", Some((("docker.io", "nginx"), "latest"))),
            ("team/app:1.2", Some((("docker.io", "team/app"), "1.2"))),
            ("localhost:5000/app", Some((("localhost:5000", "app"), "latest"))),
            ("example.com/app:V1@sha256:abc", Some((("example.com", "app"), "sha256:abc"))),
            ("", None),
            ("Nginx", None),
            ("app:", None),
            ("../containers/json", None),
            ("app?force=1", None),
        ] {
            assert_eq!(Reference::parse(name).map(|image| (image.split(), image.version)), want, "{name}");
        }
    }
}
