//! The shape that all files share: a header with the kind and format, then checksummed messages.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::{FORMAT, File};
use crate::Error;

/// The first bytes of a file, which say what it is.
pub type Magic = [u8; 8];

/// The magic, the format, and a checksum of both.
const FILE_HEADER_BYTES: usize = 16;
/// A length, and a checksum of the length and the message.
const FRAME_HEADER_BYTES: usize = 8;

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn checksum(pieces: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    pieces.iter().for_each(|piece| hasher.update(piece));
    hasher.finalize()
}

/// Appends a frame to `buffer`.
pub fn put(buffer: &mut Vec<u8>, message: &impl Message) {
    let start = buffer.len();
    buffer.extend([0; FRAME_HEADER_BYTES]);
    message.encode(buffer).expect("a vector grows as needed");
    let (header, body) = buffer[start..].split_at_mut(FRAME_HEADER_BYTES);
    let length = u32::try_from(body.len()).expect("messages are bounded far below 4 GiB").to_le_bytes();
    header[..4].copy_from_slice(&length);
    header[4..].copy_from_slice(&checksum(&[&length, body]).to_le_bytes());
}

/// The message at the start of `bytes` and the size of its frame, if that frame is whole and intact.
pub fn take<M: Message + Default>(bytes: &Bytes) -> Option<(M, usize)> {
    let end = FRAME_HEADER_BYTES + u32_at(bytes, 0)? as usize;
    let body = bytes.get(FRAME_HEADER_BYTES..end)?;
    if u32_at(bytes, 4)? != checksum(&[&bytes[..4], body]) {
        return None;
    }
    Some((M::decode(bytes.slice(FRAME_HEADER_BYTES..end)).ok()?, end))
}

pub struct Writer<'a> {
    file: &'a dyn File,
    offset: u64,
    buffer: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(file: &'a dyn File, magic: &Magic) -> Self {
        let format = FORMAT.to_le_bytes();
        Self { file, offset: 0, buffer: [&magic[..], &format, &checksum(&[magic, &format]).to_le_bytes()].concat() }
    }

    /// Returns the size of the file so far.
    pub fn put(&mut self, message: &impl Message) -> Result<u64, Error> {
        put(&mut self.buffer, message);
        self.file.write(self.offset, &self.buffer)?;
        self.offset += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(self.offset)
    }
}

pub struct Reader {
    file: Arc<dyn File>,
    offset: u64,
    size: u64,
}

impl Reader {
    pub fn new(file: Arc<dyn File>, magic: &Magic) -> Result<Self, Error> {
        let mut reader = Self { size: file.size()?, file, offset: 0 };
        let header = reader.peek(FILE_HEADER_BYTES)?;
        if !header.starts_with(magic) || u32_at(&header, 12) != Some(checksum(&[&header[..12]])) {
            return Err(reader.damaged("it does not start as such a file should"));
        }
        if let Some(found) = u32_at(&header, 8).filter(|format| *format > FORMAT) {
            return Err(Error::NewerFormat { path: reader.file.path(), found });
        }
        reader.offset = FILE_HEADER_BYTES as u64;
        Ok(reader)
    }

    pub fn take<M: Message + Default>(&mut self) -> Result<M, Error> {
        let length = u32_at(&self.peek(FRAME_HEADER_BYTES)?, 0).unwrap_or_default() as usize;
        let (message, bytes) = take(&self.peek(FRAME_HEADER_BYTES + length)?.into())
            .ok_or_else(|| self.damaged(format!("the checksum at byte {} does not match", self.offset)))?;
        self.offset += bytes as u64;
        Ok(message)
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn damaged(&self, detail: impl Into<String>) -> Error {
        self.file.damaged(detail)
    }

    /// Checks the size first, so that a damaged length cannot ask for gigabytes of memory.
    fn peek(&self, bytes: usize) -> Result<Vec<u8>, Error> {
        if self.offset + bytes as u64 > self.size {
            return Err(self.damaged(format!("it is cut short at byte {}", self.size)));
        }
        self.file.read(self.offset, bytes)
    }
}
