//! A display's real address, where a proxy stands between.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use ipnet::IpNet;
use ppp::{PartialResult, v1, v2};

use super::End;

const MAX_TEXT_HEADER_BYTES: usize = 107;
const NO_HEADER: &str = "a trusted proxy sent no valid PROXY header, which proxy_protocol requires";

pub fn is_trusted(trusted: &[IpNet], address: IpAddr) -> bool {
    trusted.iter().any(|network| network.contains(&address))
}

/// The hops that HTTP proxies have listed, nearest first, up to one that is no address.
pub fn hops_in(headers: &HeaderMap) -> Vec<IpAddr> {
    let name = if headers.contains_key("x-forwarded-for") { "x-forwarded-for" } else { "x-real-ip" };
    let mut hops = Vec::new();
    for line in headers.get_all(name).iter().rev() {
        for hop in line.to_str().unwrap_or_default().rsplit(',') {
            let Some(ip) = parse_hop(hop.trim()) else { return hops };
            hops.push(ip.to_canonical());
        }
    }
    hops
}

/// An address, with or without a port.
fn parse_hop(text: &str) -> Option<IpAddr> {
    match text.parse::<SocketAddr>() {
        Ok(with_port) => Some(with_port.ip()),
        Err(_) => text.parse().ok(),
    }
}

/// Each hop is believed only on the word of a trusted one: the display itself may have written the rest.
pub fn follow(trusted: &[IpNet], mut address: SocketAddr, hops: Vec<IpAddr>) -> SocketAddr {
    for hop in hops {
        if !is_trusted(trusted, address.ip()) {
            break;
        }
        address.set_ip(hop);
    }
    address
}

/// Whose connection a PROXY header says that it is.
pub enum Origin {
    /// As for a health check.
    Proxy,
    Client(Option<SocketAddr>),
}

/// A PROXY protocol header, which may come in pieces.
#[derive(Default)]
pub struct Header(Vec<u8>);

impl Header {
    /// Takes its bytes off the front of `input`. Gives nothing until it is whole.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Option<Origin>, End> {
        let earlier = self.0.len();
        self.0.extend_from_slice(input);
        let header = if self.0.starts_with(b"P") { read_text(&self.0)? } else { read_binary(&self.0)? };
        let Some((length, origin)) = header else {
            *input = &[];
            return Ok(None);
        };
        *input = &input[length - earlier..];
        Ok(Some(origin))
    }
}

/// Only to explain a connection that has already failed.
pub fn looks_like_header(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PROXY ") || bytes.starts_with(v2::PROTOCOL_PREFIX)
}

fn client(ip: impl Into<IpAddr>, port: u16) -> Origin {
    Origin::Client(Some(SocketAddr::new(ip.into().to_canonical(), port)))
}

fn read_text(bytes: &[u8]) -> Result<Option<(usize, Origin)>, End> {
    let Some(end) = bytes.windows(2).position(|pair| pair == b"\r\n") else {
        return if bytes.len() < MAX_TEXT_HEADER_BYTES { Ok(None) } else { Err(NO_HEADER.into()) };
    };
    let line = &bytes[..end + 2];
    let origin = match v1::Header::try_from(line).map_err(|_| NO_HEADER)?.addresses {
        v1::Addresses::Tcp4(ends) => client(ends.source_address, ends.source_port),
        v1::Addresses::Tcp6(ends) => client(ends.source_address, ends.source_port),
        v1::Addresses::Unknown => Origin::Client(None),
    };
    Ok(Some((line.len(), origin)))
}

fn read_binary(bytes: &[u8]) -> Result<Option<(usize, Origin)>, End> {
    let header = match v2::Header::try_from(bytes) {
        Err(error) if error.is_incomplete() => return Ok(None),
        parsed => parsed.map_err(|_| NO_HEADER)?,
    };
    let origin = match header.addresses {
        _ if header.command == v2::Command::Local => Origin::Proxy,
        v2::Addresses::IPv4(ends) => client(ends.source_address, ends.source_port),
        v2::Addresses::IPv6(ends) => client(ends.source_address, ends.source_port),
        _ => Origin::Client(None),
    };
    Ok(Some((header.len(), origin)))
}
