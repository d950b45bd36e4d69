//! A received message. Parsing never fails, whatever the bytes.

use std::borrow::Cow;

use bytes::Bytes;

const VERSION: &str = "NATS/1.0";

#[derive(Debug, Default)]
pub(crate) struct Message {
    pub subject: String,
    pub reply: Option<String>,
    /// What follows the version in the first line of the headers, such as `408 Request Timeout`.
    status: Box<str>,
    /// A line `name:value` for each header, in the order of the publisher.
    headers: String,
    pub payload: Bytes,
    /// Its size as the server counts it against a pull request.
    pub length: usize,
    /// The last protocol violation found while parsing it.
    pub violation: Option<ProtocolViolation>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ProtocolViolation {
    Subject,
    Reply,
    HeaderText,
    HeaderLine,
}

impl ProtocolViolation {
    /// Describes the violation, and how it was handled.
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Subject => "its subject is not UTF-8, and was read as Latin-1",
            Self::Reply => "its reply subject is not UTF-8, and gets no answer",
            Self::HeaderText => "a header is not UTF-8, and was read as Latin-1",
            Self::HeaderLine => "its header block is malformed, and only the lines with a name and a value were kept",
        }
    }
}

impl Message {
    /// Parses a message. Copies the payload, so that a queued message does not keep the connection's read buffer alive.
    pub(crate) fn new(subject: &[u8], reply: Option<&[u8]>, headers: &[u8], payload: &[u8]) -> Self {
        let mut message = Self {
            payload: Bytes::copy_from_slice(payload),
            length: subject.len() + reply.map_or(0, <[u8]>::len) + headers.len() + payload.len(),
            ..Self::default()
        };
        message.subject = message.text(subject, ProtocolViolation::Subject).into_owned();
        match reply.map(str::from_utf8) {
            Some(Ok(reply)) => message.reply = Some(reply.to_owned()),
            Some(Err(_)) => message.violation = Some(ProtocolViolation::Reply),
            None => {}
        }
        if !headers.is_empty() {
            message.read_headers(headers);
        }
        message
    }

    /// Decodes UTF-8, or else Latin-1, which has a character for each byte and so keeps distinct values distinct.
    fn text<'a>(&mut self, bytes: &'a [u8], violation: ProtocolViolation) -> Cow<'a, str> {
        str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
            self.violation = Some(violation);
            bytes.iter().copied().map(char::from).collect()
        })
    }

    fn read_headers(&mut self, block: &[u8]) {
        let mut lines = block.split(|byte| *byte == b'\n').peekable();
        match lines.next_if(|line| line.starts_with(VERSION.as_bytes())) {
            Some(first) => {
                self.status = self.text(first[VERSION.len()..].trim_ascii(), ProtocolViolation::HeaderText).into()
            }
            None => self.violation = Some(ProtocolViolation::HeaderLine),
        }
        // Whether a folded line has a header to continue.
        let mut open = false;
        for line in lines.map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty()) {
            let line = self.text(line, ProtocolViolation::HeaderText);
            if open && line.starts_with([' ', '\t']) {
                self.headers.pop();
                self.headers.extend([&line, "\n"]);
                continue;
            }
            let header = line.split_once(':').filter(|(name, _)| !name.trim_ascii().is_empty());
            match header {
                Some((name, value)) => self.headers.extend([name.trim_ascii(), ":", value.trim_ascii(), "\n"]),
                None => self.violation = Some(ProtocolViolation::HeaderLine),
            }
            open = header.is_some();
        }
        self.headers.shrink_to_fit();
    }

    /// Each name and value, repeated names included.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.split_terminator('\n').filter_map(|line| line.split_once(':'))
    }

    /// The code and description of a status message, which a server sends without a payload.
    pub(crate) fn status(&self) -> Option<(u16, &str)> {
        let (code, description) = self.status.split_once(' ').unwrap_or((&self.status, ""));
        Some((code.parse().ok()?, description))
    }

    /// The bytes that it holds on the heap.
    pub(crate) fn size(&self) -> usize {
        let reply = self.reply.as_ref().map_or(0, String::len);
        self.subject.len() + reply + self.status.len() + self.headers.len() + self.payload.len()
    }
}

#[cfg(test)]
mod tests {
    use super::{ProtocolViolation::*, *};

    #[test]
    fn what_can_be_read_of_a_header_block_is_kept() {
        for (block, expected, violation) in [
            (&b"NATS/1.0\r\nA: 1\r\nb:2:3 \r\nA:\r\n\r\n"[..], "A=1 b=2:3 A=", None),
            ("NATS/1.0\r\nA: Müller\r\n\r\n".as_bytes(), "A=Müller", None),
            (b"NATS/1.0\r\nA: one\r\n two\r\nB: 2\r\n\r\n", "A=one two B=2", None),
            (b"NATS/1.0 abc\r\nMy Name: 1\r\n\r\n", "My Name=1", None),
            (b"NATS/1.0\r\nA: M\xfcller\r\nB: \xc3\xb6\r\n\r\n", "A=Müller B=ö", Some(HeaderText)),
            (b"NATS/1.0\r\nA: 1\r\njunk\r\n more\r\n: 2\r\nB: 3\r\n\r\n", "A=1 B=3", Some(HeaderLine)),
            (b"A: 1\r\n\r\n", "A=1", Some(HeaderLine)),
            (b"\0", "", Some(HeaderLine)),
        ] {
            let message = Message::new(b"a", None, block, b"x");
            let headers = Vec::from_iter(message.headers().map(|(name, value)| format!("{name}={value}")));
            assert_eq!((&*headers.join(" "), message.violation, message.status()), (expected, violation, None));
        }
    }

    #[test]
    fn subjects_in_latin_1_stay_apart_and_get_no_answer_elsewhere() {
        let message = Message::new(b"M\xf6ller", None, b"", b"");
        assert_eq!((&*message.subject, message.violation), ("Möller", Some(Subject)));
        let message = Message::new(b"a", Some(b"_INBOX.\xff"), b"", b"");
        assert_eq!((message.reply, message.violation), (None, Some(Reply)));
    }

    #[test]
    fn a_status_has_a_code_and_may_have_a_description() {
        for (block, expected) in
            [("NATS/1.0 503\r\n\r\n", (503, "")), ("NATS/1.0 409 A b\r\nC: 1\r\n\r\n", (409, "A b"))]
        {
            assert_eq!(Message::new(b"a", None, block.as_bytes(), b"").status(), Some(expected));
        }
    }
}
