//! The two ways to close an instruction so that only its display can read it.

pub mod beckon;
pub mod xibo;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SealError {
    #[error("the display's key has {0} bits, and the Beckon seal needs 2048 or more")]
    WeakKey(u32),
    #[error("the display's key cannot be used: {0}")]
    UnusableKey(String),
}

impl From<rsa::Error> for SealError {
    fn from(error: rsa::Error) -> Self {
        Self::UnusableKey(error.to_string())
    }
}
