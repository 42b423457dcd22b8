//! What each counted thing costs a typical model, before any has been measured.

mod priors;
mod text_priors;
mod vector;

pub(crate) use priors::{PRIORS, nominal};
pub(crate) use vector::{Compact, Vector};
