//! TLS for outgoing connections.

use std::sync::Arc;

use anyhow::Result;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

/// Only a secure `url` pays to load the authorities.
pub fn client_config(url: &Url) -> Result<ClientConfig> {
    if matches!(url.scheme(), "https" | "wss") {
        trusting_config()
    } else {
        config_with(RootCertStore::empty())
    }
}

/// Trusts the system's authorities, or those in `SSL_CERT_FILE`.
pub fn trusting_config() -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    config_with(roots)
}

fn config_with(roots: RootCertStore) -> Result<ClientConfig> {
    Ok(ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}
