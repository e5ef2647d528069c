//! Why a relay or a CMS cannot be used, in kinds that each have their own remedy.

use std::error::Error;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Address,
    Dns,
    Refused,
    TimedOut,
    Proxy,
    Tls,
    HttpStatus,
    BadKey,
    NotAuthorised,
    ClockSkew,
    Silence,
    Closed,
    Device,
    Other,
}

impl ErrorKind {
    pub fn advice(self) -> &'static str {
        match self {
            Self::Address => {
                "set `relay` in the configuration, or the XMR address in the CMS; collections go on meanwhile"
            }
            Self::Dns => "check the name's spelling, and this device's DNS servers",
            Self::Refused => {
                "the host is there and nothing listens on that port; check the port, and that the server runs"
            }
            Self::TimedOut => {
                "no packets come back; check the network and firewalls, or use a wss:// address on port 443"
            }
            Self::Proxy => "check HTTPS_PROXY and its password, and that the proxy allows this host and port",
            Self::Tls => {
                "check that the port speaks TLS, and the certificate's name and expiry; SSL_CERT_FILE names a private authority"
            }
            Self::HttpStatus => {
                "check the path in the address, and the web server's log; for a relay, a proxy must pass on the Upgrade header"
            }
            Self::BadKey => {
                "for Xibo, check the CMS key; for a manifest, publish it again from this fleet's home"
            }
            Self::NotAuthorised => "give it a fresh invite or, under a Xibo CMS, authorise it there",
            Self::ClockSkew => {
                "turn on time synchronisation; if it is on, the relay's clock is the wrong one"
            }
            Self::Silence => {
                "something accepts the connection and says nothing; check that it is the relay's display port, and that the relay runs"
            }
            Self::Closed => "the relay or something between hung up; if it keeps on, see the relay's log",
            Self::Device => "see \"Images and copied devices\" in the manual",
            Self::Other => "see the reason, and the server's log",
        }
    }

    pub fn because(self, reason: impl fmt::Display) -> LinkError {
        LinkError { kind: self, reason: reason.to_string() }
    }

    fn of(cause: &(dyn Error + 'static)) -> Option<Self> {
        if let Some(error) = cause.downcast_ref::<io::Error>() {
            return match error.kind() {
                io::ErrorKind::ConnectionRefused => Some(Self::Refused),
                io::ErrorKind::TimedOut
                | io::ErrorKind::HostUnreachable
                | io::ErrorKind::NetworkUnreachable => Some(Self::TimedOut),
                // The standard library gives a failed lookup no kind of its own.
                _ if error.to_string().starts_with("failed to lookup address") => Some(Self::Dns),
                _ => Self::of(error.get_ref()?),
            };
        }
        if let Some(error) = cause.downcast_ref::<LinkError>() {
            return Some(error.kind);
        }
        cause.is::<rustls::Error>().then_some(Self::Tls)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkError {
    pub kind: ErrorKind,
    pub reason: String,
}

impl LinkError {
    /// The outermost cause that has a kind decides.
    pub fn of(error: &anyhow::Error, otherwise: ErrorKind) -> Self {
        error.chain().find_map(ErrorKind::of).unwrap_or(otherwise).because(format_args!("{error:#}"))
    }
}

impl Error for LinkError {}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
