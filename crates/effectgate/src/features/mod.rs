//! What is built on the pipeline. The rules of each feature are the ledger's, since they must hold in the
//! commit that claims a call. Here is the work around those commits.

pub(crate) mod activation;
pub(crate) mod approvals;
pub(crate) mod calls;
pub(crate) mod hosts;
pub(crate) mod notices;
pub(crate) mod plans;
pub(crate) mod questions;
pub(crate) mod reconciling;
pub(crate) mod runs;
pub(crate) mod schedules;
pub(crate) mod worker;
