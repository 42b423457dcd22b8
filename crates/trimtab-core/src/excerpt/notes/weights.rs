use super::rank::{Features, NAME_FEATURES, RUN_FEATURES};
pub(super) const RUNS: Features<RUN_FEATURES> = [("", 0.0); RUN_FEATURES];
pub(super) const NAMES: Features<NAME_FEATURES> = [("", 0.0); NAME_FEATURES];
