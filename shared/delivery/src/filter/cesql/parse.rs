//! The grammar of CloudEvents SQL.

use std::{iter::Peekable, vec::IntoIter};

use super::{Expression, FUNCTIONS, Glob, Value};

/// Bounds the depth of recursion, in parsing and in evaluating.
const MAX_TOKENS: usize = 500;
const SYMBOLS: [&str; 15] = ["<=", ">=", "<>", "!=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", ","];
/// From the loosest binding to the tightest. Unlike in SQL, the logical operators are equals and group to the right.
const OPERATORS: [&[&str]; 4] =
    [&["AND", "OR", "XOR"], &["=", "!=", "<>", "<", "<=", ">", ">="], &["+", "-"], &["*", "/", "%"]];

enum Token {
    /// A keyword, name, number or symbol, in upper case.
    Word(String),
    Text(String),
}

struct Parser(Peekable<IntoIter<Token>>);

impl Expression {
    pub(in crate::filter) fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser(tokens(text)?.into_iter().peekable());
        let expression = parser.binary(0)?;
        if parser.0.peek().is_some() { Err(parser.expected("an operator")) } else { Ok(expression) }
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)).map_or(0, |symbol| symbol.len());
        let (token, length) = match (first, word.max(symbol)) {
            ('\'' | '"', _) => quoted(rest, first)?,
            (_, 0) => return Err(format!("unexpected {first:?}")),
            (_, length) => (Token::Word(rest[..length].to_ascii_uppercase()), length),
        };
        if tokens.len() == MAX_TOKENS {
            return Err(format!("may have at most {MAX_TOKENS} tokens"));
        }
        tokens.push(token);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// The string at the start of `text`, and its length there.
fn quoted(text: &str, quote: char) -> Result<(Token, usize), String> {
    let (mut value, mut chars) = (String::new(), text.char_indices().skip(1).peekable());
    while let Some((at, c)) = chars.next() {
        if (c == '\\' || c == quote) && chars.next_if(|(_, next)| *next == quote).is_some() {
            value.push(quote);
        } else if c == quote {
            return Ok((Token::Text(value), at + 1));
        } else {
            value.push(c);
        }
    }
    Err("a string does not end".into())
}

fn globs(pattern: &str) -> Vec<Glob> {
    let mut chars = pattern.chars().peekable();
    let next = || {
        Some(match chars.next()? {
            '%' => Glob::Any,
            '_' => Glob::One,
            '\\' => Glob::Is(chars.next_if(|next| matches!(next, '%' | '_')).unwrap_or('\\')),
            c => Glob::Is(c),
        })
    };
    std::iter::from_fn(next).collect()
}

impl Parser {
    fn accept(&mut self, word: &str) -> bool {
        self.0.next_if(|token| matches!(token, Token::Word(found) if found == word)).is_some()
    }

    fn require(&mut self, word: &str) -> Result<(), String> {
        if self.accept(word) { Ok(()) } else { Err(self.expected(word)) }
    }

    fn expected(&mut self, what: &str) -> String {
        match self.0.peek() {
            Some(Token::Word(found) | Token::Text(found)) => format!("expected {what} before {found:.40}"),
            None => format!("expected {what} at the end"),
        }
    }

    fn word(&mut self, fits: fn(&u8) -> bool) -> Option<String> {
        match self.0.next_if(|token| matches!(token, Token::Word(word) if word.as_bytes().iter().all(fits)))? {
            Token::Word(word) | Token::Text(word) => Some(word),
        }
    }

    fn text(&mut self) -> Option<String> {
        match self.0.next_if(|token| matches!(token, Token::Text(_)))? {
            Token::Word(text) | Token::Text(text) => Some(text),
        }
    }

    /// An expression whose operators bind at least as tightly as those at `level`.
    fn binary(&mut self, level: usize) -> Result<Expression, String> {
        let mut left = self.test()?;
        loop {
            let mut all =
                OPERATORS.iter().enumerate().skip(level).flat_map(|(at, all)| all.iter().map(move |it| (at, *it)));
            let Some((at, operator)) = all.find(|(_, operator)| self.accept(operator)) else { return Ok(left) };
            left = Expression::Binary(operator, left.into(), self.binary(if at == 0 { 0 } else { at + 1 })?.into());
        }
    }

    fn test(&mut self) -> Result<Expression, String> {
        let operand = self.operand()?;
        let negated = self.accept("NOT");
        let test = if self.accept("LIKE") {
            Expression::Like(operand.into(), globs(&self.text().ok_or_else(|| self.expected("a pattern"))?))
        } else if self.accept("IN") {
            self.require("(")?;
            Expression::In(operand.into(), self.list()?)
        } else {
            return if negated { Err(self.expected("LIKE or IN")) } else { Ok(operand) };
        };
        Ok(if negated { Expression::Not(test.into()) } else { test })
    }

    fn operand(&mut self) -> Result<Expression, String> {
        let negative = self.accept("-");
        if let Some(digits) = self.word(u8::is_ascii_digit) {
            let number = format!("{}{digits}", if negative { "-" } else { "" }).parse();
            return number.map(|n| Expression::Literal(Value::Int(n))).map_err(|_| "a number has over 32 bits".into());
        }
        if negative {
            return Ok(Expression::Binary("-", Expression::Literal(Value::Int(0)).into(), self.operand()?.into()));
        }
        if let Some(text) = self.text() {
            return Ok(Expression::Literal(Value::Text(text.into())));
        }
        if self.accept("(") {
            let inner = self.binary(0)?;
            return self.require(")").map(|()| inner);
        }
        let word = self.word(|b| b.is_ascii_alphanumeric() || *b == b'_').ok_or_else(|| self.expected("a value"))?;
        Ok(match word.as_str() {
            "TRUE" | "FALSE" => Expression::Literal(Value::Bool(word == "TRUE")),
            "NOT" => Expression::Not(self.operand()?.into()),
            "EXISTS" => {
                let name = self.word(u8::is_ascii_alphanumeric).ok_or_else(|| self.expected("an attribute"))?;
                Expression::Exists(name.to_ascii_lowercase())
            }
            _ if self.accept("(") => {
                let arguments = self.list()?;
                let known =
                    FUNCTIONS.iter().find(|(name, min, max)| *name == word && (min..=max).contains(&&arguments.len()));
                let (name, ..) =
                    known.ok_or_else(|| format!("there is no function {word:.40} of {} arguments", arguments.len()))?;
                Expression::Call(name, arguments)
            }
            _ => Expression::Attribute(word.to_ascii_lowercase()),
        })
    }

    /// The items after an opening parenthesis.
    fn list(&mut self) -> Result<Vec<Expression>, String> {
        let mut items = Vec::new();
        while !self.accept(")") {
            if !items.is_empty() {
                self.require(",")?;
            }
            items.push(self.binary(0)?);
        }
        Ok(items)
    }
}
