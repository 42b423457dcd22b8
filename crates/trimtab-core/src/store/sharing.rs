//! Decides whose counts a caller's estimates rest on.
//!
//! Callers of one model share a calibration, so that a new one starts with good estimates. But a count
//! can hold things that the request does not show, and that must not cost anyone else their history.

use super::Memory;
use crate::base::hash::join;
use crate::types::policy::{Oversize, Policy};
use crate::types::request::Caller;

/// Where a model is filed for a caller who learns alone.
pub(super) fn own_key(model_key: u64, caller: Caller) -> u64 {
    join(caller.0, model_key)
}

impl Memory {
    /// The key of the model's entry that `caller` uses and teaches. A caller learns alone if an
    /// estimate can get a request refused, or if another has taught the model unusual costs.
    pub(crate) fn model_key_for(&self, model_key: u64, caller: Caller, policy: &Policy) -> u64 {
        let is_shared = policy.oversize != Some(Oversize::Reject)
            && self.models.get(&model_key).is_none_or(|it| it.lock().knowledge.serves(caller));
        if is_shared { model_key } else { own_key(model_key, caller) }
    }
}
