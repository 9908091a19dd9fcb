//! `kelpie up -f`: manifests, read before anything starts and applied once all is ready.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use kelpie_api::json::{self, Json};
use kelpie_api::{Kind, manifest};
use kelpie_client::{Client, Error};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::exit::{Failure, did_you_mean};

const MAX_FILE_BYTES: u64 = 64 << 20;

pub struct Manifests(Vec<(PathBuf, Value)>);

impl Manifests {
    /// A folder stands for its `.yaml`, `.yml` and `.json` files, in name order.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut objects = Vec::new();
        for path in paths {
            for file in files_at(path).with_context(|| format!("cannot list {}", path.display()))? {
                let found = read_file(&file).with_context(|| format!("cannot apply {}", file.display()))?;
                objects.extend(found.into_iter().map(|object| (file.clone(), object)));
            }
        }
        // Files need not be in the order of their dependencies.
        objects.sort_by_key(|(_, object)| !matches!(object["kind"].text(), "Namespace" | "CustomResourceDefinition"));
        Ok(Self(objects))
    }

    /// Server-side apply, so that starting again with the same files changes nothing.
    pub async fn apply(&self, client: &Client) -> Result<()> {
        for (file, object) in &self.0 {
            let title = format!("{}/{}", object["kind"].text().to_lowercase(), object["metadata"]["name"].text());
            let title = title.escape_debug();
            let warnings =
                apply(client, object).await.with_context(|| format!("cannot apply {title} from {}", file.display()))?;
            warnings.iter().for_each(|warning| tracing::warn!("{title}: {warning}"));
            println!("{title} applied");
        }
        Ok(())
    }
}

fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files: Vec<PathBuf> = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    files.sort();
    Ok(files)
}

fn read_file(file: &Path) -> Result<Vec<Value>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB; split it", MAX_FILE_BYTES >> 20);
    let mut objects = manifest::parse(&bytes)?;
    objects.iter_mut().for_each(drop_empty_fractions);
    ensure!(!objects.is_empty(), "it holds no objects");
    for (index, object) in objects.iter().enumerate() {
        let kind = object["kind"].as_str().map(|kind| format!(" (kind {kind:?})")).unwrap_or_default();
        let which = format!("object {}{kind}", index + 1);
        let fields = [
            ("apiVersion", &object["apiVersion"]),
            ("kind", &object["kind"]),
            ("metadata.name", &object["metadata"]["name"]),
        ];
        for (field, value) in
            fields.into_iter().chain(object["metadata"].get("namespace").map(|value| ("metadata.namespace", value)))
        {
            match value {
                Value::Null | Value::String(_) if field == "metadata.namespace" => {}
                Value::String(text) if !text.is_empty() => {}
                Value::Null | Value::String(_) => bail!("{which} has no {field}; add one"),
                other => bail!("{field} of {which} is {other}, not a string; put it in quotes"),
            }
        }
    }
    Ok(objects)
}

/// Programs that write JSON may spell 2 as 2.0, which a server refuses for a count. kubectl sends it as 2.
fn drop_empty_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty_fractions),
        Value::Object(members) => members.values_mut().for_each(drop_empty_fractions),
        Value::Number(amount) if amount.is_f64() => *value = amount.as_f64().map(json::number).unwrap_or_default(),
        _ => {}
    }
}

async fn apply(client: &Client, object: &Value) -> Result<Vec<String>> {
    let kind = discover(client, object["apiVersion"].text(), object["kind"].text()).await?;
    let namespace = Some(object["metadata"]["namespace"].text()).filter(|namespace| !namespace.is_empty());
    let path = kind.path(&escape(namespace.unwrap_or("default")), &escape(object["metadata"]["name"].text()));
    let path = format!("{path}?fieldManager=kelpie&force=true&fieldValidation=Strict");
    Ok(client.rest(Method::PATCH, &path, "application/apply-patch+yaml", object).await?.warnings)
}

async fn discover(client: &Client, api_version: &str, name: &str) -> Result<Kind> {
    let (group, version) = Kind::split_api_version(api_version);
    let path = match group {
        "" => format!("/api/{}", escape(version)),
        _ => format!("/apis/{}/{}", escape(group), escape(version)),
    };
    let served = match client.rest(Method::GET, &path, "", &Value::Null).await {
        Err(Error::Refused(status)) if status.code == 404 => Value::Null,
        reply => reply?.body,
    };
    let resource = (served["resources"].items().iter())
        .find(|resource| resource["kind"] == name && !resource["name"].text().contains('/'))
        .ok_or_else(|| {
            let hint = did_you_mean(name, served["resources"].items().iter().map(|resource| resource["kind"].text()));
            let advice = if hint.is_empty() { "; check both, or add its definition" } else { &hint };
            Failure::BadInput.because(format!("the cluster has no kind {name:?} in {api_version:?}{advice}"))
        })?;
    let (plural, namespaced) = (resource["name"].text().into(), resource["namespaced"].is_true());
    Ok(Kind { group: group.into(), version: version.into(), kind: name.into(), plural, namespaced })
}

fn escape(segment: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(segment, RESERVED).to_string()
}
