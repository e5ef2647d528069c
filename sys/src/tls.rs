//! Setting up TLS, for outgoing connections and for a server.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};
use url::Url;

use crate::files;

/// The start of 2027. Whatever a device's clock says, it is later than this.
const EARLIEST: Duration = Duration::from_secs(1_798_761_600);

/// From two PEM files: the certificate with its chain, and its key.
pub fn server_config(certificate: &Path, key: &Path) -> Result<ServerConfig> {
    let chain = files::read_text(certificate)?;
    let secret = files::read_text(key)?;
    let certificate = certificate.display();
    let key = key.display();
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain.as_bytes())
        .collect::<Result<_, _>>()
        .with_context(|| format!("{certificate} is not a whole PEM file"))?;
    ensure!(!chain.is_empty(), "{certificate} holds no PEM certificate");
    let secret = PrivateKeyDer::from_pem_slice(secret.as_bytes())
        .ok()
        .with_context(|| format!("{key} holds no PEM private key, or only one that needs a passphrase"))?;
    ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .with_context(|| format!("the key in {key} does not go with the first certificate in {certificate}"))
}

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
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = Arc::new(roots);
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = match WebPkiServerVerifier::builder_with_provider(roots.clone(), provider).build() {
        Ok(usual) => builder.dangerous().with_custom_certificate_verifier(Arc::new(SlowClock(usual))),
        // With no authorities, every certificate is refused.
        Err(_) => builder.with_root_certificates(roots),
    };
    Ok(builder.with_no_client_auth())
}

/// The usual checks, for a device whose clock may be far behind.
///
/// An authority does not issue for the future, so a certificate that is "not yet valid" shows the time
/// to be at least its start. The whole chain is then checked as of that time.
#[derive(Debug)]
struct SlowClock(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for SlowClock {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut now = now.max(UnixTime::since_unix_epoch(EARLIEST));
        loop {
            match self.0.verify_server_cert(certificate, chain, name, ocsp, now) {
                Err(Error::InvalidCertificate(CertificateError::NotValidYetContext {
                    not_before, ..
                })) if not_before > now => now = not_before,
                verdict => return verdict,
            }
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
