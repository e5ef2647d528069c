//! A display's real address, where a proxy stands between.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use ipnet::IpNet;
use ppp::{HeaderResult, v1, v2};

pub fn is_trusted(trusted: &[IpNet], address: IpAddr) -> bool {
    trusted.iter().any(|network| network.contains(&address))
}

/// The hops that HTTP proxies have listed, nearest first, up to one that is no address.
pub fn hops_in(headers: &HeaderMap) -> Vec<IpAddr> {
    let name = if headers.contains_key("x-forwarded-for") { "x-forwarded-for" } else { "x-real-ip" };
    let lines = headers.get_all(name).iter().rev().map(|line| line.to_str().unwrap_or_default());
    let address = |hop: &str| hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|hop| hop.ip())).ok();
    lines
        .flat_map(|line| line.rsplit(','))
        .map_while(|hop| address(hop.trim()))
        .map(|ip| ip.to_canonical())
        .collect()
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

/// Takes a PROXY protocol header off the front of a connection's first bytes, and returns whom it names.
pub fn take_header(input: &mut &[u8]) -> Option<SocketAddr> {
    let (length, source): (_, Option<SocketAddr>) = match HeaderResult::parse(input) {
        HeaderResult::V1(Ok(header)) => match header.addresses {
            v1::Addresses::Tcp4(ends) => {
                (header.header.len(), Some((ends.source_address, ends.source_port).into()))
            }
            v1::Addresses::Tcp6(ends) => {
                (header.header.len(), Some((ends.source_address, ends.source_port).into()))
            }
            v1::Addresses::Unknown => (header.header.len(), None),
        },
        HeaderResult::V2(Ok(header)) => match header.addresses {
            v2::Addresses::IPv4(ends) => (header.len(), Some((ends.source_address, ends.source_port).into())),
            v2::Addresses::IPv6(ends) => (header.len(), Some((ends.source_address, ends.source_port).into())),
            _ => (header.len(), None),
        },
        _ => return None,
    };
    *input = &input[length..];
    source.map(|source| SocketAddr::new(source.ip().to_canonical(), source.port()))
}
