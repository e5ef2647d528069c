//! The proxy variables, as people type them. HTTP libraries want credentials percent-encoded; given anything
//! else they skip the proxy in silence, or take part of the password for the host and print it.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use url::Url;

const VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

/// Encodes the credentials in each proxy variable, and reports and removes one that names no HTTP proxy.
/// Call it first in `main`, before there is a second thread.
#[expect(unsafe_code, reason = "the libraries read these variables for themselves")]
pub fn mend_variables(program: &str) {
    for name in VARIABLES {
        let Some(text) = std::env::var(name).ok().filter(|text| !text.trim().is_empty()) else { continue };
        match mended(text.trim()) {
            // SAFETY: no other thread exists yet.
            Some(url) => unsafe { std::env::set_var(name, url) },
            None => {
                eprintln!(
                    "{program}: {name} is ignored: a proxy is written http://[USER:PASSWORD@]HOST:PORT"
                );
                // SAFETY: as above.
                unsafe { std::env::remove_var(name) };
            }
        }
    }
}

fn mended(text: &str) -> Option<String> {
    let is_scheme = |word: &str| word.chars().all(|letter| letter.is_ascii_alphanumeric());
    let (scheme, rest) =
        text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("http", text));
    let encoded = |part: &str| {
        let bytes: Vec<_> = percent_decode_str(part).collect();
        percent_encode(&bytes, NON_ALPHANUMERIC).to_string()
    };
    let url = match rest.rsplit_once('@') {
        Some((credentials, host)) => {
            let parts: Vec<_> = credentials.splitn(2, ':').map(encoded).collect();
            format!("{scheme}://{}@{host}", parts.join(":"))
        }
        None => format!("{scheme}://{rest}"),
    };
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(url.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_encoded_once_whatever_they_hold() {
        for (typed, expected) in [
            ("proxy:3128", Some("http://proxy:3128/")),
            (
                r"http://CORP\sign:a@b#c/d:ä@proxy:3128",
                Some("http://CORP%5Csign:a%40b%23c%2Fd%3A%C3%A4@proxy:3128/"),
            ),
            ("sign:a%40b://100%@proxy:1", Some("http://sign:a%40b%3A%2F%2F100%25@proxy:1/")),
            ("socks5://proxy:1080", None),
            ("http://sign:secret", None),
        ] {
            assert_eq!(mended(typed).as_deref(), expected);
        }
    }
}
