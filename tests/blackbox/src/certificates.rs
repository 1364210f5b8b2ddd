//! Throwaway certificate authorities.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Setup;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes its certificate to `NAME.pem`.
    pub fn create(setup: &Setup, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        setup.write(&format!("{name}.pem"), &issuer.pem());
        Self(issuer)
    }

    /// Writes `NAME.pem` and `NAME.key`, for `NAME.test` and for loopback.
    pub fn issue(&self, setup: &Setup, name: &str) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([format!("{name}.test"), "127.0.0.1".into()]).unwrap();
        setup.write(&format!("{name}.pem"), &params.signed_by(&key, &self.0).unwrap().pem());
        setup.write(&format!("{name}.key"), &key.serialize_pem());
    }
}
