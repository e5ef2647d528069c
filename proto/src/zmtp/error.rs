//! How a peer can break the protocol.

/// Room for the routing frames of a request, even behind a chain of proxies.
pub(super) const MAX_FRAMES: usize = 16;

/// After any of these, close the connection and send nothing: libzmq never reconnects after an ERROR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the peer does not speak ZMTP 2.0 or later")]
    NotZmtp,
    #[error("the peer wants a security mechanism other than NULL")]
    Mechanism,
    #[error("the peer's kind of ZeroMQ socket does not belong on this port")]
    SocketType,
    #[error("the peer sent a malformed frame")]
    Malformed,
    #[error("the peer sent a message of over {MAX_FRAMES} frames")]
    TooManyFrames,
}
