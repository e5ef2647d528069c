//! Private networks, for what loopback cannot show. Making one needs root.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Process, run};

/// A network namespace, which lasts as long as the process that holds it.
pub struct Namespace(Process);

impl Default for Namespace {
    fn default() -> Self {
        let script = "ip link set lo up && echo made && exec cat";
        let holder = Process::start(Command::new("unshare").args(["--net", "sh", "-c", script]));
        holder.wait_for("made");
        Self(holder)
    }
}

impl Namespace {
    /// Does `work` inside. The sockets and processes that it makes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Return(File);
        impl Drop for Return {
            fn drop(&mut self) {
                move_into(&self.0);
            }
        }
        let _return = Return(File::open("/proc/thread-self/ns/net").unwrap());
        move_into(&File::open(format!("/proc/{}/ns/net", self.0.id())).unwrap());
        work()
    }

    fn shell(&self, script: &str) {
        self.enter(|| run(Command::new("sh").args(["-ec", script])).ok());
    }
}

fn move_into(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

/// Two hosts, and a cable between them that can be pulled.
pub struct Cable {
    pub near: Namespace,
    pub far: Namespace,
}

impl Default for Cable {
    fn default() -> Self {
        let (near, far) = (Namespace::default(), Namespace::default());
        near.shell(&format!("ip link add name cable type veth peer name cable netns {}", far.0.id()));
        for (host, ip) in [(&near, Self::NEAR), (&far, Self::FAR)] {
            host.shell(&format!("ip address add {ip}/24 dev cable; ip link set cable up"));
        }
        Self { near, far }
    }
}

impl Cable {
    pub const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    pub const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

    /// Packets vanish as they arrive at either end, so that neither sender hears of it.
    pub fn pull(&self) {
        let rules =
            "table inet pulled { chain input { type filter hook input priority 0; iifname cable drop; }; }";
        [&self.near, &self.far]
            .into_iter()
            .for_each(|host| host.shell(&format!("echo '{rules}' | nft -f -")));
    }

    pub fn plug_in(&self) {
        [&self.near, &self.far].into_iter().for_each(|host| host.shell("nft delete table inet pulled"));
    }
}
