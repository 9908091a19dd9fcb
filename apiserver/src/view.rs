//! The forms in which objects are sent: whole, as metadata, or as the rows of a Table.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use kelpie_api::{Revision, Status};
use kelpie_kinds::table;
use serde_json::{Map, Value, json};

use crate::cache::{Object, write_json};
use crate::catalog::Resource;
use crate::read::Page;
use crate::write::{Done, Reply};

/// A long list is sent in pieces of about this size, so that it is never in memory as a whole.
pub const CHUNK_BYTES: usize = 64 << 10;
const LIST_END: &[u8] = b"]}\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Whole,
    /// With the version of `meta.k8s.io`.
    Metadata(&'static str),
    Table(&'static str, Included),
}

/// What each row of a Table carries of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Included {
    Nothing,
    Metadata,
    Whole,
}

pub struct View {
    resource: Arc<Resource>,
    form: Form,
    /// Whether objects are shown as their scale subresource.
    scale: bool,
    /// In a watch, only the first Table says what its columns are.
    columns_sent: bool,
}

impl View {
    pub fn new(resource: Arc<Resource>, subresource: &str, form: Form) -> Self {
        Self { resource, form, scale: subresource == "scale", columns_sent: false }
    }

    /// The body that answers a write, or one of its copies.
    pub fn reply(done: &Done, copy: usize, subresource: &str, form: Form) -> Result<Bytes, Status> {
        match &done.reply {
            Reply::Json(body) => Ok(body.to_string().into()),
            Reply::Stored(stored) => Self::new(stored.resource.clone(), subresource, form).body(&stored.object(copy)?),
        }
    }

    pub fn body(mut self, object: &Arc<Object>) -> Result<Bytes, Status> {
        let mut out = Vec::with_capacity(object.weight());
        self.write(object, &mut out)?;
        out.push(b'\n');
        Ok(out.into())
    }

    /// One object on its own.
    pub fn write(&mut self, object: &Arc<Object>, out: &mut Vec<u8>) -> Result<(), Status> {
        let shown = self.shown(object)?;
        match self.form {
            Form::Whole => shown.write_whole(out),
            Form::Metadata(version) => write_partial(version, &shown, out),
            Form::Table(..) => {
                self.open_list(&list_metadata(object.revision), out);
                self.write_item(&shown, out);
                out.extend_from_slice(b"]}");
            }
        }
        Ok(())
    }

    /// An object of the watched type that has nothing but this metadata.
    pub fn write_bookmark(&self, metadata: &Value, out: &mut Vec<u8>) {
        let (kind, api_version) = match self.form {
            Form::Whole => (self.resource.kind.kind.as_str(), self.resource.api_version.clone()),
            Form::Metadata(version) => ("PartialObjectMetadata", format!("meta.k8s.io/{version}")),
            Form::Table(version, _) => ("Table", format!("meta.k8s.io/{version}")),
        };
        let mut bookmark = json!({"kind": kind, "apiVersion": api_version, "metadata": metadata});
        if let Form::Table(..) = self.form {
            // A Table's own metadata has no annotations, so they travel in a row.
            let object = json!({"kind": "PartialObjectMetadata", "apiVersion": api_version, "metadata": metadata});
            let blank = self.resource.cells(&json!({}), Timestamp::now());
            bookmark["metadata"] = json!({"resourceVersion": metadata["resourceVersion"]});
            bookmark["rows"] = json!([{"cells": blank, "object": object}]);
            bookmark["columnDefinitions"] = if self.columns_sent { Value::Null } else { self.resource.columns() };
        }
        write_json(out, &bookmark);
    }

    /// The body of a list, piece by piece.
    pub fn list(page: Page, form: Form) -> impl Iterator<Item = Result<Bytes, Status>> + Send + use<> {
        let (view, start) = Self::open_page(&page, form);
        let (mut unsent, mut objects) = (Some(start), page.objects.into_iter().enumerate());
        std::iter::from_fn(move || {
            let mut out = unsent.take()?;
            for (index, object) in objects.by_ref() {
                out.extend_from_slice(if index == 0 { b"" } else { b"," });
                match view.shown(&object) {
                    Ok(shown) => view.write_item(&shown, &mut out),
                    Err(status) => return Some(Err(status)),
                }
                if out.len() >= CHUNK_BYTES {
                    unsent = Some(Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4));
                    return Some(Ok(out.into()));
                }
            }
            out.extend_from_slice(LIST_END);
            Some(Ok(out.into()))
        })
    }

    /// The length of [`Self::list`], where it is known without writing the items.
    pub fn list_bytes(page: &Page, form: Form) -> Option<usize> {
        let Page { resource, objects, .. } = page;
        let item_bytes = if resource.definition().is_some() { Object::whole_bytes } else { Object::untyped_bytes };
        let is_sent_as_cached = |object: &Object| form == Form::Whole && !resource.needs_conversion(object);
        let items = objects.iter().map(|object| is_sent_as_cached(object).then(|| item_bytes(object)));
        let (items, commas) = (items.sum::<Option<usize>>()?, objects.len().saturating_sub(1));
        Some(Self::open_page(page, form).1.len() + items + commas + LIST_END.len())
    }

    fn open_page(page: &Page, form: Form) -> (Self, Vec<u8>) {
        let mut metadata = list_metadata(page.revision);
        metadata.extend(page.next.as_ref().map(|next| ("continue".to_owned(), json!(next.token()))));
        metadata.extend(page.remaining.map(|count| ("remainingItemCount".to_owned(), json!(count))));
        let (mut view, mut start) = (Self::new(page.resource.clone(), "", form), Vec::new());
        view.open_list(&metadata, &mut start);
        (view, start)
    }

    fn shown(&self, object: &Arc<Object>) -> Result<Arc<Object>, Status> {
        if self.scale {
            return Object::of(&self.resource.scale(&self.resource.open(object)), object.revision).map(Arc::new);
        }
        self.resource.serve(object)
    }

    /// Everything up to the first item.
    fn open_list(&mut self, metadata: &Map<String, Value>, out: &mut Vec<u8>) {
        let (kind, api_version) = match self.form {
            Form::Whole => (self.resource.list_kind.as_str(), self.resource.api_version.clone()),
            Form::Metadata(version) => ("PartialObjectMetadataList", format!("meta.k8s.io/{version}")),
            Form::Table(version, _) => ("Table", format!("meta.k8s.io/{version}")),
        };
        out.extend_from_slice(
            format!(r#"{{"kind":{},"apiVersion":{},"metadata":"#, json!(kind), json!(api_version)).as_bytes(),
        );
        write_json(out, metadata);
        let Form::Table(..) = self.form else { return out.extend_from_slice(br#","items":["#) };
        let columns = match std::mem::replace(&mut self.columns_sent, true) {
            true => Value::Null,
            false if self.scale => json!(table::scale_columns()),
            false => self.resource.columns(),
        };
        out.extend_from_slice(br#","columnDefinitions":"#);
        write_json(out, &columns);
        out.extend_from_slice(br#","rows":["#);
    }

    fn write_item(&self, object: &Object, out: &mut Vec<u8>) {
        match self.form {
            Form::Whole if self.resource.definition().is_some() => object.write_whole(out),
            Form::Whole => object.write_untyped(out),
            Form::Metadata(version) => write_partial(version, object, out),
            Form::Table(version, included) => {
                let (value, now) = (object.lean_value(), Timestamp::now());
                out.extend_from_slice(br#"{"cells":"#);
                write_json(
                    out,
                    &if self.scale { table::scale_cells(&value, now) } else { self.resource.cells(&value, now) },
                );
                out.extend_from_slice(br#","object":"#);
                match included {
                    Included::Nothing => out.extend_from_slice(b"null"),
                    Included::Metadata => write_partial(version, object, out),
                    Included::Whole => object.write_whole(out),
                }
                out.push(b'}');
            }
        }
    }
}

fn list_metadata(revision: Revision) -> Map<String, Value> {
    (revision.0 != 0).then(|| ("resourceVersion".to_owned(), json!(revision.to_string()))).into_iter().collect()
}

fn write_partial(version: &str, object: &Object, out: &mut Vec<u8>) {
    for part in [r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/"#, version, "\","] {
        out.extend_from_slice(part.as_bytes());
    }
    object.write_metadata(out);
    out.push(b'}');
}
