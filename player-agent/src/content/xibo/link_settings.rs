//! What a registration tells the link.

use beckon_link::error::LinkError;
use beckon_proto::{Name, Timestamp};
use beckon_sys::address::Addresses;

pub struct LinkSettings {
    pub name: Name,
    pub relay: Result<Addresses, LinkError>,
    pub key: String,
    pub takes_unsealed: bool,
    pub cms_time: Option<Timestamp>,
}
