//! An image as a sequence of parts, and as a file.

use std::sync::Arc;

use bytes::Bytes;

use super::answers::Answers;
use super::image::{Image, pieces};
use crate::Error;
use crate::config::Limits;
use crate::disk::frame::{self, Magic};
use crate::disk::{Disk, File, numbered};
use crate::wire::{ImagePart, image_part};

pub const PREFIX: &str = "snapshot-";
const MAGIC: &Magic = b"KELPIESN";
/// Syncing as it goes keeps a large file from piling up in memory, where the log's next sync may have
/// to wait for all of it.
const SYNC_EVERY_PARTS: usize = 8;

/// What openraft passes around as a snapshot.
pub enum Snapshot {
    /// This member's own. It stays on disk, because in memory it would pin every value since replaced.
    Stored(Arc<dyn File>),
    Received(Box<Image>),
}

pub fn parts(image: Image, max_bytes: usize) -> impl Iterator<Item = ImagePart> + Send {
    let head = image_part::Head {
        applied: image.applied.map(Into::into),
        membership: Some((&image.membership).into()),
        revision: image.revision,
        keys: image.map.len() as u64,
        remembered_from: image.answers.remembered_from,
    };
    let entries = pieces(image.map, max_bytes).map(|entries| ImagePart { entries, ..ImagePart::default() });
    let last = std::iter::once_with(|| {
        let answers = image.answers.into_oldest_first().map(|(id, results)| image_part::Answer {
            request_id: Bytes::copy_from_slice(&id),
            results: results.to_vec(),
        });
        ImagePart { answers: answers.collect(), last: true, ..ImagePart::default() }
    });
    std::iter::once(ImagePart { head: Some(head), ..ImagePart::default() }).chain(entries).chain(last)
}

/// Puts an image together again. Its errors say what is wrong with the parts.
#[derive(Default)]
pub struct Assembly {
    image: Image,
    expected_keys: Option<u64>,
}

impl Assembly {
    /// Returns the image once the last part is in.
    pub fn add(&mut self, part: ImagePart) -> Result<Option<Image>, String> {
        if let Some(head) = part.head {
            self.expected_keys = Some(head.keys);
            self.image = Image {
                applied: head.applied.map(Into::into),
                membership: head
                    .membership
                    .unwrap_or_default()
                    .into_raft()
                    .map_err(|error| error.message().to_owned())?,
                revision: head.revision,
                answers: Answers::forgotten_before(head.remembered_from),
                ..Image::default()
            };
        }
        for entry in part.entries {
            self.image.insert(&entry.key, &entry.value.unwrap_or_default(), entry.revision);
        }
        for answer in part.answers {
            let id = answer.request_id[..].try_into().map_err(|_| "a request id has the wrong length")?;
            self.image.answers.remember(id, answer.results.into());
        }
        if !part.last {
            return Ok(None);
        }
        if self.expected_keys != Some(self.image.map.len() as u64) {
            return Err("some of its keys are missing".into());
        }
        Ok(Some(std::mem::take(&mut self.image)))
    }
}

pub fn assemble(reader: &mut frame::Reader) -> Result<Image, Error> {
    let mut assembly = Assembly::default();
    loop {
        if let Some(image) = assembly.add(reader.take()?).map_err(|detail| reader.damaged(detail))? {
            return Ok(image);
        }
    }
}

pub fn reader(file: Arc<dyn File>) -> Result<frame::Reader, Error> {
    frame::Reader::new(file, MAGIC)
}

/// Returns the file's name.
pub fn write(disk: &(dyn Disk + 'static), image: &Image, limits: Limits) -> Result<String, Error> {
    let name = numbered(PREFIX, image.applied.map_or(0, |applied| applied.index));
    disk.publish(&name, |file| {
        let mut writer = frame::Writer::new(file, MAGIC);
        for (count, part) in (1..).zip(parts(image.clone(), limits.message_bytes)) {
            writer.put(&part)?;
            if count % SYNC_EVERY_PARTS == 0 {
                file.sync()?;
            }
        }
        Ok(())
    })?;
    Ok(name)
}

/// Deletes all snapshots but the newest.
pub fn remove_older(disk: &(dyn Disk + 'static)) -> Result<(), Error> {
    disk.numbers(PREFIX)?.into_iter().rev().skip(1).try_for_each(|older| disk.remove(&numbered(PREFIX, older)))
}
