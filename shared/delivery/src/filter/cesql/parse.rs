//! The grammar of CloudEvents SQL.

use std::{iter::Peekable, vec::IntoIter};

use super::{Expression, FUNCTIONS, Glob, Value};

const MAX_BYTES: usize = 64 << 10;
/// Bounds the depth of a chain of operators, and so of the recursion that evaluates it.
const MAX_TOKENS: usize = 500;
/// Bounds the parser's recursion, for parentheses, calls and unary operators.
const MAX_NESTING: usize = 64;
const SYMBOLS: [&str; 15] = ["<=", ">=", "<>", "!=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", ","];
/// These bind loosest. Unlike in SQL, they are equals and group to the right.
const LOGICAL: [&str; 3] = ["AND", "OR", "XOR"];
/// From the loosest binding to the tightest.
const OPERATORS: [&[&str]; 3] = [&["=", "!=", "<>", "<", "<=", ">", ">="], &["+", "-"], &["*", "/", "%"]];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::filter) enum Mode {
    /// For a Consumer's `filters`. The result is cast to a Boolean.
    Lenient,
    /// Refuses what SQL would group differently, and text without quotes. Only a Boolean result passes, as the specification says.
    Strict,
}

enum Token {
    /// A keyword, name, number or symbol, in upper case.
    Word(String),
    Text(String),
}

struct Parser {
    tokens: Peekable<IntoIter<Token>>,
    mode: Mode,
    nesting: usize,
}

impl Expression {
    pub(in crate::filter) fn parse(text: &str, mode: Mode) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("may have at most {MAX_BYTES} bytes"));
        }
        let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), mode, nesting: 0 };
        let expression = parser.logical()?;
        if parser.tokens.peek().is_some() {
            return Err(parser.expected("an operator"));
        }
        Ok(if mode == Mode::Lenient || expression.may_be_boolean() {
            expression
        } else {
            Self::Literal(Value::Bool(false))
        })
    }

    /// An attribute may be one, since an event keeps a Boolean as text.
    fn may_be_boolean(&self) -> bool {
        match self {
            Self::Literal(value) => matches!(value, Value::Bool(_)),
            Self::Binary(operator, ..) => LOGICAL.contains(operator) || OPERATORS[0].contains(operator),
            Self::Call(name, _) => matches!(*name, "BOOL" | "IS_BOOL" | "IS_INT"),
            Self::Attribute(_) | Self::Exists(_) | Self::Not(_) | Self::Like(..) | Self::In(..) => true,
        }
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)).map_or(0, |symbol| symbol.len());
        let (token, length) = match (first, word.max(symbol)) {
            ('\'' | '"', _) => quoted(rest, first)?,
            (_, 0) => return Err(format!("unexpected {first:?}: text goes in quotes, as in type = 'order.paid'")),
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
        self.tokens.next_if(|token| matches!(token, Token::Word(found) if found == word)).is_some()
    }

    fn require(&mut self, word: &str) -> Result<(), String> {
        if self.accept(word) { Ok(()) } else { Err(self.expected(word)) }
    }

    fn expected(&mut self, what: &str) -> String {
        match self.tokens.peek() {
            Some(Token::Word(found) | Token::Text(found)) => format!("expected {what} before {found:.40}"),
            None => format!("expected {what} at the end"),
        }
    }

    fn word(&mut self, fits: fn(&u8) -> bool) -> Option<String> {
        match self.tokens.next_if(|token| matches!(token, Token::Word(word) if word.as_bytes().iter().all(fits)))? {
            Token::Word(word) | Token::Text(word) => Some(word),
        }
    }

    fn text(&mut self) -> Option<String> {
        match self.tokens.next_if(|token| matches!(token, Token::Text(_)))? {
            Token::Word(text) | Token::Text(text) => Some(text),
        }
    }

    /// A whole expression.
    fn logical(&mut self) -> Result<Expression, String> {
        let (mut earlier, mut last) = (Vec::new(), self.binary(0)?);
        while let Some(operator) = LOGICAL.into_iter().find(|operator| self.accept(operator)) {
            if let Some((_, first)) = earlier.first()
                && *first != operator
                && self.mode == Mode::Strict
            {
                return Err(format!(
                    "{first} and {operator} bind equally in CESQL, unlike in SQL, so they need parentheses: \
                     write (a {first} b) {operator} c, or a {first} (b {operator} c)"
                ));
            }
            earlier.push((last, operator));
            last = self.binary(0)?;
        }
        Ok(earlier
            .into_iter()
            .rfold(last, |right, (left, operator)| Expression::Binary(operator, left.into(), right.into())))
    }

    /// An expression whose operators bind at least as tightly as those at `level`.
    fn binary(&mut self, level: usize) -> Result<Expression, String> {
        let mut left = self.test()?;
        loop {
            let mut all =
                OPERATORS.iter().enumerate().skip(level).flat_map(|(at, all)| all.iter().map(move |it| (at, *it)));
            let Some((at, operator)) = all.find(|(_, operator)| self.accept(operator)) else { return Ok(left) };
            let right = self.binary(at + 1)?;
            if matches!(operator, "=" | "!=" | "<>") {
                self.check_quoted(&left, &right)?;
            }
            left = Expression::Binary(operator, left.into(), right.into());
        }
    }

    /// Refuses a comparison of two attributes. It is mostly text without its quotes, and would filter out every event.
    fn check_quoted(&self, left: &Expression, right: &Expression) -> Result<(), String> {
        match (self.mode, left, right) {
            (Mode::Strict, Expression::Attribute(_), Expression::Attribute(name)) => Err(format!(
                "{name:.40} would be read as an attribute: write '{name:.40}' for the text, or STRING({name:.40})"
            )),
            _ => Ok(()),
        }
    }

    fn test(&mut self) -> Result<Expression, String> {
        let operand = self.operand()?;
        let negated = self.accept("NOT");
        let test = if self.accept("LIKE") {
            Expression::Like(operand.into(), globs(&self.text().ok_or_else(|| self.expected("a pattern"))?))
        } else if self.accept("IN") {
            self.require("(")?;
            match self.nested(Self::list)? {
                set if set.is_empty() && self.mode == Mode::Strict => return Err("IN needs at least one value".into()),
                set => {
                    set.iter().try_for_each(|item| self.check_quoted(&operand, item))?;
                    Expression::In(operand.into(), set)
                }
            }
        } else {
            return if negated { Err(self.expected("LIKE or IN")) } else { Ok(operand) };
        };
        Ok(if negated { Expression::Not(test.into()) } else { test })
    }

    fn nested<T>(&mut self, parse: fn(&mut Self) -> Result<T, String>) -> Result<T, String> {
        if self.nesting == MAX_NESTING {
            return Err(format!("may be nested at most {MAX_NESTING} deep"));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    fn operand(&mut self) -> Result<Expression, String> {
        let negative = self.accept("-");
        let positive = !negative && self.accept("+");
        if let Some(digits) = self.word(u8::is_ascii_digit) {
            let number = format!("{}{digits}", if negative { "-" } else { "" }).parse();
            return number.map(|n| Expression::Literal(Value::Int(n))).map_err(|_| "a number has over 32 bits".into());
        }
        if positive {
            return Err(self.expected("a number"));
        }
        if negative {
            let operand = self.nested(Self::operand)?;
            return Ok(Expression::Binary("-", Expression::Literal(Value::Int(0)).into(), operand.into()));
        }
        if let Some(text) = self.text() {
            return Ok(Expression::Literal(Value::Text(text.into())));
        }
        if self.accept("(") {
            let inner = self.nested(Self::logical)?;
            return self.require(")").map(|()| inner);
        }
        let word = self.word(|b| b.is_ascii_alphanumeric() || *b == b'_').ok_or_else(|| self.expected("a value"))?;
        Ok(match word.as_str() {
            "TRUE" | "FALSE" => Expression::Literal(Value::Bool(word == "TRUE")),
            "NOT" => self.negation()?,
            "EXISTS" => {
                let name = self.word(u8::is_ascii_alphanumeric).ok_or_else(|| self.expected("an attribute"))?;
                Expression::Exists(name.to_ascii_lowercase())
            }
            _ if self.accept("(") => {
                let arguments = self.nested(Self::list)?;
                let known =
                    FUNCTIONS.iter().find(|(name, min, max)| *name == word && (min..=max).contains(&&arguments.len()));
                let (name, ..) =
                    known.ok_or_else(|| format!("there is no function {word:.40} of {} arguments", arguments.len()))?;
                Expression::Call(name, arguments)
            }
            _ => Expression::Attribute(word.to_ascii_lowercase()),
        })
    }

    /// What follows `NOT`, which binds tightest, unlike in SQL.
    fn negation(&mut self) -> Result<Expression, String> {
        let operand = self.nested(Self::operand)?;
        if self.mode == Mode::Strict
            && let Some(Token::Word(next)) = self.tokens.peek()
        {
            let rest = match next.as_str() {
                "LIKE" => Some("LIKE 'b'".into()),
                "IN" => Some("IN (b, c)".into()),
                "NOT" => Some("NOT …".into()),
                next => OPERATORS.iter().any(|level| level.contains(&next)).then(|| format!("{next} b")),
            };
            if let Some(rest) = rest {
                return Err(format!(
                    "NOT binds tightest in CESQL, unlike in SQL, so it needs parentheses: \
                     write NOT (a {rest}), or (NOT a) {rest}"
                ));
            }
        }
        Ok(Expression::Not(operand.into()))
    }

    /// The items after an opening parenthesis.
    fn list(&mut self) -> Result<Vec<Expression>, String> {
        let mut items = Vec::new();
        while !self.accept(")") {
            if !items.is_empty() {
                self.require(",")?;
            }
            items.push(self.logical()?);
        }
        Ok(items)
    }
}
