//! TLS, in which the server is always verified, whatever `sslmode` says.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::parameters::{Parameters, in_home, wrong};
use crate::store::error::StoreError;

pub(super) struct Tls {
    /// The ways to try, in order.
    pub modes: &'static [SslMode],
    pub connector: MakeRustlsConnect,
}

impl Tls {
    /// `has_network` is false if every server is a Unix socket, where there is no TLS.
    pub fn new(parameters: &Parameters, has_network: bool) -> Result<Self, StoreError> {
        let modes: [(_, &[_]); 6] = [
            ("disable", &[SslMode::Disable]),
            ("allow", &[SslMode::Disable, SslMode::Require]),
            ("prefer", &[SslMode::Prefer]),
            ("require", &[SslMode::Require]),
            ("verify-ca", &[SslMode::Require]),
            ("verify-full", &[SslMode::Require]),
        ];
        let has_system_roots = parameters.get("sslrootcert") == Some("system");
        let modes: &[_] = match parameters.choice("sslmode", &modes)? {
            Some([SslMode::Disable]) => &[SslMode::Disable],
            // With these roots, libpq never falls back on plain text.
            _ if has_system_roots => &[SslMode::Require],
            modes => modes.unwrap_or(&[SslMode::Prefer]),
        };
        let is_used = has_network && modes != [SslMode::Disable];
        let file = |name, default| {
            let given = parameters.get(name).map(PathBuf::from);
            given.or_else(|| in_home(default).filter(|path| path.exists())).filter(|_| is_used)
        };
        if file("sslcrl", ".postgresql/root.crl").is_some() {
            return Err(wrong(
                "~/.postgresql/root.crl is not supported: give this process another HOME",
            ));
        }

        let given = match file("sslrootcert", ".postgresql/root.crt").filter(|_| !has_system_roots)
        {
            Some(path) => Some(certificates("sslrootcert", path)?),
            None => None,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &given {
            Some(given) => given.clone(),
            None if is_used => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        });
        #[allow(deprecated)]
        // For want of post-quantum algorithms. The other provider takes minutes to build.
        let provider = rustls::crypto::ring::default_provider();
        let verifier = Verifier {
            roots,
            given: given.unwrap_or_default(),
            always_checks_name: parameters
                .get("sslmode")
                .is_some_and(|it| it.eq_ignore_ascii_case("verify-full")),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&versions(parameters)?)
            .map_err(|_| wrong("the range of TLS versions must include TLSv1.2 or TLSv1.3"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match file("sslcert", ".postgresql/postgresql.crt") {
            Some(path) => {
                let key = file("sslkey", ".postgresql/postgresql.key").unwrap_or_default();
                let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
                    wrong("sslkey must be a PEM file with the unencrypted key of sslcert")
                })?;
                let config = builder.with_client_auth_cert(certificates("sslcert", path)?, key);
                config.map_err(|error| unreadable("sslcert", error))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(Self { modes, connector: MakeRustlsConnect::new(config) })
    }
}

/// What to do about a failure to connect, if it is that the server's certificate was refused.
pub(super) fn cure(error: &std::io::Error) -> Option<&'static str> {
    use CertificateError::*;
    let Error::InvalidCertificate(fault) = error.get_ref()?.downcast_ref()? else { return None };
    Some(match fault {
        UnknownIssuer | BadSignature => {
            "name its authority with sslrootcert=FILE, or set sslmode=disable"
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "give a name that it has as the host, and the server's address as hostaddr if that name does not lead there"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "renew it, or correct this host's clock"
        }
        _ => {
            "give a self-signed one as sslrootcert=FILE; any must be of version 3, as it is if it has a subjectAltName"
        }
    })
}

fn unreadable(name: &str, cause: impl Display) -> StoreError {
    wrong(format!("{name} cannot be read: {cause}"))
}

fn certificates(name: &str, path: PathBuf) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    read.map_err(|error| unreadable(name, error))
}

fn versions(
    parameters: &Parameters,
) -> Result<Vec<&'static rustls::SupportedProtocolVersion>, StoreError> {
    let names = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let lowest = parameters.choice("ssl_min_protocol_version", &names)?.unwrap_or(2);
    let highest = parameters.choice("ssl_max_protocol_version", &names)?.unwrap_or(3);
    let all = [(2, &TLS12), (3, &TLS13)].into_iter();
    Ok(all.filter(|(minor, _)| (lowest..=highest).contains(minor)).map(|(_, it)| it).collect())
}

/// The usual checks, and two things that libpq accepts as well: a server whose own certificate is
/// in `sslrootcert`, and a host that is named only in a certificate's common name.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    given: Vec<CertificateDer<'static>>,
    /// If not, a certificate that is itself given needs no name to identify the server.
    always_checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, is_given) = (ParsedCertificate::try_from(own)?, self.given.contains(own));
        let fields = || Certificate::from_der(own).map_err(|_| CertificateError::BadEncoding);
        if is_given {
            let validity = fields()?.tbs_certificate.validity;
            let [from, to] =
                [validity.not_before, validity.not_after].map(|it| it.to_unix_duration().as_secs());
            match now.as_secs() {
                now if now < from => return Err(CertificateError::NotValidYet.into()),
                now if now > to => return Err(CertificateError::Expired.into()),
                _ => {}
            }
        } else {
            let (roots, algorithms) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if (self.always_checks_name || !is_given)
            && let Err(error) = verify_server_name(&parsed, host)
            // A public authority does not vouch for a common name.
            && (self.given.is_empty() || !has_common_name(&fields()?, host))
        {
            return Err(error);
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The common name counts only if there is no alternative name of the host's kind.
fn has_common_name(certificate: &Certificate, host: &ServerName<'_>) -> bool {
    let fields = &certificate.tbs_certificate;
    let Ok(alternatives) = fields.get::<SubjectAltName>() else { return false };
    let is_like_host = |name: &GeneralName| match host {
        ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
        _ => matches!(name, GeneralName::DnsName(_)),
    };
    let mut subject = fields.subject.0.iter().flat_map(|names| names.0.iter());
    let common = subject.find(|name| name.oid == COMMON_NAME);
    !alternatives.is_some_and(|(_, names)| names.0.iter().any(is_like_host))
        && common
            .is_some_and(|name| name.value.value().eq_ignore_ascii_case(host.to_str().as_bytes()))
}
