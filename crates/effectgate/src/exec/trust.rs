//! The variables and files that make ordinary programs use the gate as their proxy, and trust its authority.

use std::path::{Path, PathBuf};

use crate::config::{MAX_CA_BYTES, read_file};

/// The file with the gate's authority and the system's, and the one with only what a program must add to its own.
pub(super) const BUNDLE: &str = "bundle.pem";
const AUTHORITY: &str = "authority.pem";

/// The variables that replace a program's authorities, and the one that adds to them.
const REPLACING: [&str; 7] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];
const ADDING: &str = "NODE_EXTRA_CA_CERTS";

pub(crate) const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The files of certificates, by name, for an authority with this certificate. Passed hosts need the usual
/// authorities, so those are in them too.
pub fn certificate_files(authority: &str) -> [(&'static str, Vec<u8>); 2] {
    let with = |file: Option<PathBuf>| {
        let usual = file.and_then(|file| read_file(&file, MAX_CA_BYTES).ok());
        [authority.as_bytes(), &usual.unwrap_or_default()].concat()
    };
    [
        (BUNDLE, with(openssl_probe::probe().cert_file)),
        (AUTHORITY, with(std::env::var_os(ADDING).map(PathBuf::from))),
    ]
}

/// The variables for the proxy at `url`, which is not used for the hosts in `direct`, and for [`certificate_files`] in
/// `folder`.
pub(crate) fn proxy_variables(
    url: &str,
    direct: &[&str],
    folder: &Path,
) -> Vec<(&'static str, String)> {
    let path = |name| folder.join(name).to_string_lossy().into_owned();
    let mut all = Vec::new();
    all.extend(
        ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]
            .map(|name| (name, url.to_owned())),
    );
    all.extend(["NO_PROXY", "no_proxy"].map(|name| (name, direct.join(","))));
    all.push(("NODE_USE_ENV_PROXY", "1".to_owned()));
    all.extend(REPLACING.map(|name| (name, path(BUNDLE))));
    all.push((ADDING, path(AUTHORITY)));
    all
}
