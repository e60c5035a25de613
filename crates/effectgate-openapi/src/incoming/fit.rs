//! Whether a request is one of an operation's, and how closely.

use std::iter;

use super::Incoming;
use super::text::raw_pairs;
use crate::request::Blueprint;
use crate::template::{LITERAL, after_base};

/// How closely a request fits an operation. Of two fits for one request, the greater is closer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    // The order of the fields is their precedence.
    /// The weight of what matched each segment of the request, from the left.
    segments: Vec<usize>,
    /// How many pairs of the query are written into the described path.
    pairs: usize,
    agrees_on_slash: bool,
}

impl Blueprint {
    /// The fit, and the part of the request's path that the template stands for.
    pub(crate) fn locate<'r>(
        &self,
        method: &str,
        incoming: &Incoming<'r>,
    ) -> Option<(Fit, &'r str)> {
        if incoming.method != method {
            return None;
        }
        let based = self.server.as_ref().and_then(|it| after_base(incoming.path, it.path()));
        let starts = based.filter(|(_, skipped)| *skipped > 0).into_iter();
        let fit = |(path, skipped)| {
            let agrees_on_slash = self.template.match_path(path, &mut |_, _| ())?;
            let pairs = (self.template.match_query(raw_pairs(incoming.query), &mut |_, _| ()))
                .try_fold(0, |count, place| place.map(|_| count + 1))?;
            let segments = iter::repeat_n(LITERAL, skipped).chain(self.template.weights());
            Some((Fit { segments: segments.collect(), pairs, agrees_on_slash }, path))
        };
        // The two differ in their number of segments, so at most one can match.
        starts.chain([(incoming.path, 0)]).find_map(fit)
    }
}
