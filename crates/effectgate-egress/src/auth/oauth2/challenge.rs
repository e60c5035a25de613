//! What a server says in `WWW-Authenticate` when it wants a bearer token, or a better one.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use http_auth::ChallengeParser;

/// The parameters of a `Bearer` challenge. All are the server's own words.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Challenge {
    pub(crate) error: Option<String>,
    pub(crate) scope: Option<String>,
    pub(crate) resource_metadata: Option<String>,
}

impl Challenge {
    /// The first in `headers`. It is empty if there is none that can be read.
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
        let mut challenges = values.flat_map(|it| ChallengeParser::new(it).map_while(Result::ok));
        let bearer = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |wanted: &str| {
            let mut all = bearer.iter().flat_map(|it| &it.params);
            all.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, it)| it.to_unescaped())
        };
        Self {
            error: parameter("error"),
            scope: parameter("scope"),
            resource_metadata: parameter("resource_metadata"),
        }
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn challenge(values: &[&'static str]) -> Challenge {
        let headers = values.iter().map(|it| (WWW_AUTHENTICATE, HeaderValue::from_static(it)));
        Challenge::of(&headers.collect())
    }

    #[test]
    fn only_the_bearer_challenge_is_read() {
        let found = challenge(&[
            "\"",
            r#"Basic scope="no", bearer realm="a, scope=\"no\"", Scope="a b", error=invalid_token"#,
        ]);
        assert_eq!(found.scope.as_deref(), Some("a b"));
        assert_eq!(found.error.as_deref(), Some("invalid_token"));
        assert_eq!(challenge(&[r#"Basic scope="no""#]), Challenge::default());
    }
}
