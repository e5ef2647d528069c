//! Which stock players a Xibo CMS reaches over a WebSocket, which depends on its version.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CmsVersion([u32; 3]);

impl CmsVersion {
    pub fn parse(text: &str) -> Result<Self> {
        let runs_of_digits = text.split(|letter: char| !letter.is_ascii_digit());
        let numbers: Vec<u32> = runs_of_digits.filter_map(|digits| digits.parse().ok()).collect();
        ensure!(!numbers.is_empty(), "{text:?} is not a version such as 4.4.2");
        Ok(Self(std::array::from_fn(|index| numbers.get(index).copied().unwrap_or(0))))
    }

    /// The CMS goes by the stored type and code alone.
    pub(super) fn uses_websocket(self, client_type: &str, code: u32) -> bool {
        let since = |version| self >= Self(version);
        match client_type {
            "chromeOS" => since([4, 2, 0]),
            "android" => since([4, 4, 0]) && code >= 408,
            "windows" if since([4, 4, 1]) => code >= 407,
            "windows" => since([4, 4, 0]) && code >= 406,
            "linux" => since([4, 4, 2]) && code >= 400,
            _ => false,
        }
    }

    pub(super) fn any_uses_websocket(client_type: &str, code: u32) -> bool {
        // Between them, these two cover every player that any version does.
        [Self([4, 4, 0]), Self([4, 4, 2])].iter().any(|version| version.uses_websocket(client_type, code))
    }
}
