//! A port's certificate, which can be replaced while the relay runs.

use std::sync::{Arc, Mutex};

use beckon_sys::lock;
use rustls::ServerConfig;

use crate::config::{Port, Settings};

/// Clones share one certificate, so [`Self::renew`] on any of them reaches the port.
#[derive(Clone)]
pub struct Tls {
    port: Port,
    config: Arc<Mutex<Option<Arc<ServerConfig>>>>,
}

impl Tls {
    pub fn new(port: Port, settings: &Settings) -> Self {
        let config = settings.tls.clone().filter(|_| settings.tls_ports.contains(&port));
        Self { port, config: Arc::new(Mutex::new(config)) }
    }

    /// Nothing, if the port is plain.
    pub fn current(&self) -> Option<Arc<ServerConfig>> {
        lock(&self.config).clone()
    }

    /// Whether these settings would switch TLS on or off, which would cut off the port's clients.
    pub fn is_switched_by(&self, settings: &Settings) -> bool {
        self.current().is_some() != Self::new(self.port, settings).current().is_some()
    }

    /// Connections that are open keep the old certificate.
    pub fn renew(&self, settings: &Settings) {
        *lock(&self.config) = Self::new(self.port, settings).current();
    }
}
