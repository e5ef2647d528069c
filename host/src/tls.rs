//! TLS for outgoing connections.

use std::sync::Arc;

use anyhow::Result;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

/// Trusts the system's authorities, or those in `SSL_CERT_FILE`. Only a secure `url` pays to load them.
pub fn client_config(url: &Url) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if matches!(url.scheme(), "https" | "wss") {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    Ok(ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}
