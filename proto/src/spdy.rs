//! The framing of SPDY/3.1, which the web has long left behind, but in which kubectl still forwards ports and
//! container runtimes still carry exec. As those peers do, this leaves flow control to the connection.

use std::io;
use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush};
use tokio_util::codec::{Decoder, Encoder};

/// The name of the protocol in an `Upgrade` header.
pub const PROTOCOL: &str = "SPDY/3.1";
/// The header in which the two sides agree on what the streams mean.
pub const VERSION_HEADER: &str = "x-stream-protocol-version";

const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = 1;
const SYN_REPLY: u32 = 2;
const RST_STREAM: u32 = 3;
const PING: u32 = 6;
const HEADERS: u32 = 8;
const FIN: u32 = 1 << 24;
const CANCEL: u32 = 5;
/// The format allows 16 MiB; peers send 32 KiB.
const MAX_FRAME_BYTES: usize = 1 << 20;
/// Once inflated. Peers send three short headers.
const MAX_HEADER_BYTES: usize = 16 << 10;
/// The start of a zlib stream that uses [`DICTIONARY`]: method, flags, and the dictionary's checksum.
const ZLIB_START: [u8; 6] = [0x78, 0x20, 0xe3, 0xc6, 0xa7, 0xc2];

/// What the specification has both sides' header compression begin with.
static DICTIONARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    const COUNTED: &str = "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,\
        accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,content-language,\
        content-length,content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,\
        if-match,if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,\
        pragma,proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,\
        upgrade,user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,\
        set-cookie,keep-alive,origin";
    const PLAIN: &str = "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505\
        203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized\
        403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable\
        Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT\
        chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,\
        text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0.";
    let mut dictionary = Vec::new();
    COUNTED.split(',').for_each(|word| put_counted(&mut dictionary, word));
    dictionary.extend(PLAIN.bytes());
    dictionary
});

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// Header names are in lower case.
    Open {
        stream: u32,
        headers: Vec<(String, String)>,
    },
    Accept {
        stream: u32,
    },
    Data {
        stream: u32,
        data: Bytes,
        last: bool,
    },
    Reset {
        stream: u32,
    },
    /// The receiver sends it back.
    Ping(u32),
}

/// One connection's codec. Frames of no use here are read and dropped.
pub struct Codec {
    inflater: Box<InflateState>,
    has_read_headers: bool,
    has_written_headers: bool,
}

impl Default for Codec {
    fn default() -> Self {
        Self { inflater: InflateState::new_boxed(DataFormat::Raw), has_read_headers: false, has_written_headers: false }
    }
}

impl Codec {
    fn read_headers(&mut self, mut compressed: &[u8]) -> Option<Vec<(String, String)>> {
        if !std::mem::replace(&mut self.has_read_headers, true) {
            compressed = compressed.get(ZLIB_START.len()..)?;
            // A dictionary is only text that the stream may refer back to, so inflating it first loads it.
            self.inflate(&stored_block(&DICTIONARY))?;
        }
        let block = self.inflate(compressed)?;
        let mut rest = block.as_slice();
        let count = rest.try_get_u32().ok()?;
        let mut counted = || {
            let length = rest.try_get_u32().ok()? as usize;
            String::from_utf8(rest.split_off(..length)?.to_vec()).ok()
        };
        (0..count).map(|_| Some((counted()?.to_ascii_lowercase(), counted()?))).collect()
    }

    fn inflate(&mut self, compressed: &[u8]) -> Option<Vec<u8>> {
        let mut block = vec![0; MAX_HEADER_BYTES];
        let done = inflate(&mut self.inflater, compressed, &mut block, MZFlush::Sync);
        block.truncate(done.bytes_written);
        let is_whole = done.bytes_consumed == compressed.len() && block.len() < MAX_HEADER_BYTES;
        (is_whole && matches!(done.status, Ok(_) | Err(MZError::Buf))).then_some(block)
    }

    fn write_headers(&mut self, headers: &[(String, String)], out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_written_headers, true) {
            out.extend(ZLIB_START);
        }
        let mut block = (headers.len() as u32).to_be_bytes().to_vec();
        headers.iter().flat_map(|(name, value)| [name, value]).for_each(|text| put_counted(&mut block, text));
        // Too little to be worth compressing. The empty block has the reader flush.
        out.extend([stored_block(&block), stored_block(&[])].concat());
    }
}

fn put_counted(out: &mut Vec<u8>, text: &str) {
    out.put_u32(text.len() as u32);
    out.extend(text.bytes());
}

fn stored_block(bytes: &[u8]) -> Vec<u8> {
    let length = bytes.len() as u16;
    [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), bytes].concat()
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, "a SPDY frame is malformed or too large");
        while let Some(mut head) = input.get(..8) {
            let (kind, flags) = (head.get_u32(), head.get_u32());
            let length = (flags & 0xff_ffff) as usize;
            if length > MAX_FRAME_BYTES {
                return Err(malformed());
            }
            if input.len() < 8 + length {
                break;
            }
            let mut body = input.split_to(8 + length).freeze().slice(8..);
            if kind >> 31 == 0 {
                return Ok(Some(Frame::Data { stream: kind, data: body, last: flags & FIN != 0 }));
            }
            let stream = body.try_get_u32().map_err(|_| malformed())?;
            let mut headers =
                |skip: usize| body.get(skip..).and_then(|rest| self.read_headers(rest)).ok_or_else(malformed);
            return Ok(Some(match kind & 0xffff {
                SYN_STREAM => Frame::Open { stream, headers: headers(6)? },
                SYN_REPLY => headers(0).map(|_| Frame::Accept { stream })?,
                RST_STREAM => Frame::Reset { stream },
                PING => Frame::Ping(stream),
                HEADERS => {
                    // Later headers may refer back to these.
                    headers(0)?;
                    continue;
                }
                _ => continue,
            }));
        }
        Ok(None)
    }
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> io::Result<()> {
        let mut put = |kind: u32, flags: u32, body: &[u8]| {
            out.put_u32(kind);
            out.put_u32(flags | body.len() as u32);
            out.put_slice(body);
        };
        let (kind, number, mut rest) = match &frame {
            Frame::Data { stream, data, last } => {
                data.chunks(MAX_FRAME_BYTES).for_each(|chunk| put(*stream, 0, chunk));
                last.then(|| put(*stream, FIN, &[]));
                return Ok(());
            }
            // No associated stream, no priority and no credential slot.
            Frame::Open { stream, .. } => (SYN_STREAM, stream, vec![0; 6]),
            Frame::Accept { stream } => (SYN_REPLY, stream, vec![]),
            Frame::Reset { stream } => (RST_STREAM, stream, CANCEL.to_be_bytes().to_vec()),
            Frame::Ping(id) => (PING, id, vec![]),
        };
        match &frame {
            Frame::Open { headers, .. } => self.write_headers(headers, &mut rest),
            Frame::Accept { .. } => self.write_headers(&[], &mut rest),
            _ => {}
        }
        put(CONTROL | kind, 0, &[&number.to_be_bytes(), rest.as_slice()].concat());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dictionary_has_the_checksum_that_peers_expect() {
        assert_eq!(miniz_oxide::mz_adler32_oxide(1, &DICTIONARY).to_be_bytes(), ZLIB_START[2..]);
    }

    fn conversation() -> (Vec<Frame>, BytesMut) {
        let open = |stream, kind: &str| Frame::Open { stream, headers: vec![("streamtype".into(), kind.into())] };
        let data = |data: &'static str, last| Frame::Data { stream: 3, data: data.into(), last };
        let frames = vec![
            open(1, "error"),
            Frame::Accept { stream: 2 },
            open(3, "data"),
            data("hi", false),
            Frame::Ping(7),
            data("", true),
            Frame::Reset { stream: 1 },
        ];
        let (mut codec, mut wire) = (Codec::default(), BytesMut::new());
        frames.iter().for_each(|frame| codec.encode(frame.clone(), &mut wire).unwrap());
        (frames, wire)
    }

    #[test]
    fn frames_survive_arriving_byte_by_byte() {
        let (frames, wire) = conversation();
        let (mut codec, mut input, mut read) = (Codec::default(), BytesMut::new(), Vec::new());
        for byte in wire {
            input.put_u8(byte);
            read.extend(codec.decode(&mut input).unwrap());
        }
        assert_eq!(read, frames);
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let (_, wire) = conversation();
        let mut refused = 0;
        for (index, bit) in (0..wire.len()).flat_map(|index| (0..8).map(move |bit| (index, bit))) {
            let (mut codec, mut input) = (Codec::default(), wire.clone());
            input[index] ^= 1 << bit;
            refused +=
                usize::from(std::iter::from_fn(|| codec.decode(&mut input).transpose()).any(|read| read.is_err()));
        }
        assert!(refused > 100, "only {refused} were refused");
    }
}
