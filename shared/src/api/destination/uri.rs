//! Checks and joins URIs without normalising them: an added slash or a dropped port would restart pods.
//!
//! No message quotes a URI, which may hold a password.

use url::{ParseError, Position, Url};

/// Refuses control characters and backslashes. `url` drops or reinterprets them silently, so the receiver's parser may
/// see another host than ours.
fn check_characters(text: &str) -> Result<(), String> {
    match text.chars().any(|c| c.is_control() || c == '\\') {
        true => Err("holds a control character or a backslash".to_owned()),
        false => Ok(()),
    }
}

pub(super) fn absolute(text: &str) -> Result<Url, String> {
    check_characters(text)?;
    let has_authority = text.split_once("://").is_some_and(|(_, rest)| !rest.starts_with('/'));
    match Url::parse(text) {
        Ok(url) if url.has_host() && has_authority => Ok(url),
        Ok(_) | Err(ParseError::RelativeUrlWithoutBase | ParseError::EmptyHost) => {
            Err("needs a scheme and a host, as in http://host/path".to_owned())
        }
        Err(error) => Err(error.to_string()),
    }
}

/// Resolves `relative` against `base`, as in RFC 3986.
pub(super) fn join(base: &str, relative: &str) -> Result<String, String> {
    check_characters(relative)?;
    if Url::parse(relative) != Err(ParseError::RelativeUrlWithoutBase) {
        return Err("must be relative when ref is set".to_owned());
    }
    let joined = absolute(base)?.join(relative).map_err(|error| error.to_string())?;
    match base.split_once("://") {
        Some((scheme, rest)) if !relative.starts_with("//") => {
            let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
            Ok(format!("{scheme}://{authority}{}", &joined[Position::BeforePath..]))
        }
        _ => Ok(joined.into()),
    }
}

/// A URL without its user and password.
pub fn without_user_info(uri: String) -> String {
    match url::Url::parse(&uri) {
        Ok(mut url) if !url.username().is_empty() || url.password().is_some() => {
            // These fail only for a URL without a host, which has no user info.
            _ = url.set_password(None);
            _ = url.set_username("");
            url.into()
        }
        _ => uri,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_uri_resolves_against_the_address() {
        for (base, relative, expected) in [
            ("http://b/ns/default", "x", "http://b/ns/x"),
            ("http://b/ns/default", "/x", "http://b/x"),
            ("http://b/ns/default/", "../x?a=1", "http://b/ns/x?a=1"),
            ("http://b/ns/default", "?a=1", "http://b/ns/default?a=1"),
            ("http://b:80", "x y", "http://b:80/x%20y"),
            ("https://b/ns", "//c/x", "https://c/x"),
        ] {
            assert_eq!(join(base, relative).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn an_absolute_uri_has_an_unmistakable_host() {
        for text in
            ["a", "/a", "a:80", "http:a", "http:///a", "http://", "http://a:port", "http://a\\@b", "http://a\nb"]
        {
            assert!(absolute(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn user_info_is_taken_out() {
        for (uri, shown) in [
            ("https://user:secret@a:8443/b?c", "https://a:8443/b?c"),
            ("http://token@a", "http://a/"),
            ("http://:secret@a/", "http://a/"),
            ("http://a:80/b@c", "http://a:80/b@c"),
        ] {
            assert_eq!(without_user_info(uri.into()), shown);
        }
    }
}
