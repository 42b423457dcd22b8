//! What every report is made from.

use crate::estimate::{Estimate, Estimator};
use crate::plan::Candidate;
use crate::types::budget::Budget;
use crate::types::plan::Plan;
use crate::types::policy::Policy;

pub(crate) struct Fitted<'a> {
    pub(crate) estimator: Estimator<'a>,
    pub(crate) policy: &'a Policy,
    pub(crate) budget: &'a Budget,
    /// What is cut, or would be if cuts were not only observed.
    pub(crate) chosen: &'a Candidate,
    /// What is really sent.
    pub(crate) sent_plan: &'a Plan,
    pub(crate) sent: Estimate,
    /// Of the body as it came, in bytes.
    pub(crate) body_size: usize,
}
