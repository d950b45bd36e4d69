//! The only way to the terminal. Whatever would make it do more than show text is escaped here.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal, Write},
};

use anyhow::Result;
use serde::Serialize;

/// The output's reader has had enough, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub(crate) struct Closed;

/// Control characters, and those that break lines or reorder text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of plain text. Escaping it again changes nothing.
pub(crate) fn escape(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// JSON leaves some unsafe characters as they are. Those can only be in strings, where an escape means the same.
fn escape_json(json: &str) -> String {
    let mut text = String::new();
    for c in json.chars() {
        if c != '\n' && is_unsafe(c) { _ = write!(text, "\\u{:04x}", u32::from(c)) } else { text.push(c) }
    }
    text + "\n"
}

pub(crate) fn lines(lines: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
    write(&String::from_iter(lines.into_iter().map(|line| escape(line) + "\n")))
}

/// Prints an indented document.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    write(&escape_json(&serde_json::to_string_pretty(value)?))
}

/// Prints one of many documents, on one line.
pub(crate) fn json_line(value: &impl Serialize) -> Result<()> {
    write(&escape_json(&serde_json::to_string(value)?))
}

/// Prints progress, a warning or an error, apart from the result.
pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escape(text));
}

/// Clears a terminal for the next picture of a watch. Elsewhere an empty line precedes it.
pub(crate) fn next_screen() -> Result<()> {
    write(if io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" })
}

fn write(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => Ok(written?),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn terminal_commands_become_text() {
        for (bytes, expected) in [
            ("Müller \"東京\"".as_bytes(), "Müller \"東京\""),
            (b"\x1b]0;title\x07\r\n", r"\u{1b}]0;title\u{7}\r\n"),
            ("\u{9b}2J\u{202e}".as_bytes(), r"\u{9b}2J\u{202e}"),
            (b"a\x9b\xff", r"a\x9b\xff"),
        ] {
            assert_eq!(escape(bytes), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_bytes_reach_the_terminal_as_a_command(bytes: Vec<u8>) {
            let text = escape(&bytes);
            prop_assert!(!text.contains(is_unsafe));
            prop_assert_eq!(escape(&text), text);
        }

        #[test]
        fn escaped_json_keeps_its_value(text in "[\\x00-\\xa0\u{2028}-\u{202f}]*") {
            let json = escape_json(&serde_json::to_string(&text).unwrap());
            prop_assert!(!json.trim_end_matches('\n').contains(is_unsafe));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
