//! What is left to do for a delivered request once its usage is known.

use std::sync::Arc;

use trimtab_core::{Caller, Footprint, Receipt, Refusal, Usage};

use crate::app::App;
use crate::discovery::Slot;
use crate::telemetry::{Origin, Series};

pub(super) struct Learner {
    pub(super) app: Arc<App>,
    pub(super) series: Arc<Series>,
    pub(super) origin: Origin,
    /// Where the model's window came from, if it was asked for.
    pub(super) slot: Option<Slot>,
    pub(super) estimate: u32,
    pub(super) caller: Caller,
    pub(super) receipt: Receipt,
    /// Set if there are replicas to tell.
    pub(super) footprint: Option<Footprint>,
}

impl Learner {
    /// For a response that turned into an error after its head had been relayed.
    pub(super) fn learn_error(self, refusal: Option<&Refusal>, usage: Option<&Usage>) {
        usage.into_iter().for_each(|usage| self.series.count_tokens(usage));
        let cause =
            format!("the upstream {} broke off a reply with an error.", self.origin.names.upstream);
        self.app.journal.failed(Some(self.origin.request_id), cause);
        let Some(event) = self.app.fitter().learn_error(self.receipt, refusal) else { return };
        self.footprint.iter().for_each(|footprint| self.app.store.publish(footprint));
        self.series.count_unrecovered();
        self.app.journal.overflowed_late(&self.origin, self.caller, &event);
        self.app.events.emit(&self.origin, &event);
        self.slot.iter().for_each(Slot::refresh_soon);
    }

    pub(super) fn learn(self, usage: Option<&Usage>) {
        let lesson = self.app.fitter().learn(self.receipt, usage);
        self.footprint.iter().for_each(|footprint| self.app.store.publish(footprint));
        self.series.learned(self.estimate, usage, &lesson);
        usage.iter().for_each(|usage| self.app.journal.reported(usage));
        if let Some(event) = &lesson.event {
            self.app.journal.overflowed_late(&self.origin, self.caller, event);
            self.app.events.emit(&self.origin, event);
            self.slot.iter().for_each(Slot::doubt);
        }
    }
}
