//! A fitted request, from its first attempt until its reply has ended.

use std::sync::Arc;
use std::time::Duration;

use hyper::{HeaderMap, Response};
use trimtab_core::{Event, Exchange, Footprint, Receipt, Recovery, Refusal, Usage};

use super::error::{self, Error};
use super::headers;
use super::intake::Reservation;
use crate::app::App;
use crate::discovery::Slot;
use crate::net::Failure;
use crate::telemetry::{Accepted, Ending, Record};

/// A request's body is kept until its reply ends, to tell whether a late error only quotes it. Once
/// bodies take this share of `max_buffered_size`, they are let go as soon as the reply begins.
const MAX_KEPT_BODIES: f64 = 0.25;

/// Dropping it writes its [`Record`], so every request gets exactly one, however it ends.
pub(super) struct InFlight {
    app: Arc<App>,
    record: Record,
    /// Where the model's window came from, if it was asked for.
    slot: Option<Slot>,
    reservation: Reservation,
    /// Set once the upstream has accepted the request, until its reply has been learned from.
    receipt: Option<Receipt>,
    /// Set if conversations are saved, or shared with replicas.
    footprint: Option<Footprint>,
}

impl InFlight {
    pub(super) fn new(
        app: &Arc<App>,
        record: Record,
        slot: Option<Slot>,
        reservation: Reservation,
    ) -> Self {
        app.journal.begin(&record.origin);
        Self { app: Arc::clone(app), record, slot, reservation, receipt: None, footprint: None }
    }

    pub(super) fn exchange(&self) -> &Exchange {
        &self.record.exchange
    }

    /// Says in a response's headers how the request was fitted.
    pub(super) fn describe(&self, headers: &mut HeaderMap) {
        headers::report(headers, self.record.origin.request_id, self.exchange());
    }

    /// `exchange` has been told of a refusal, and `recovery` is what came of that.
    pub(super) fn refused(&mut self, exchange: Exchange, recovery: &Recovery) {
        self.record.exchange = exchange;
        self.record.refusal_sample = recovery.sample.or(self.record.refusal_sample);
        if let Some(event) = &recovery.event {
            self.overflowed(event.clone());
        }
    }

    /// The cut and the budget are facts from now on, so their events do not wait for the reply.
    pub(super) fn accepted(&mut self, first_byte: Duration) {
        let Record { exchange, origin, .. } = &mut self.record;
        self.footprint = self.app.store.keeps_conversations().then(|| exchange.footprint());
        let mut delivery = exchange.delivered();
        delivery.events.iter().for_each(|event| self.app.events.emit(origin, event));
        if self.reservation.is_total_above(MAX_KEPT_BODIES) {
            exchange.release_body();
            delivery.receipt.release_body();
            self.reservation.release();
        }
        let is_announced = delivery.events.iter().any(|it| matches!(it, Event::Budget { .. }));
        let has_new_budget = is_announced || delivery.has_unannounced_change;
        self.record.accepted = Some(Accepted { first_byte, has_new_budget });
        self.receipt = Some(delivery.receipt);
    }

    pub(super) fn publish(&self) {
        self.footprint.iter().for_each(|footprint| self.app.store.publish(footprint));
    }

    /// Learns from the usage of a reply, which may have been cut short after that.
    pub(super) fn learn(&mut self, usage: Option<Usage>) {
        let Some(receipt) = self.receipt.take() else { return };
        let lesson = self.app.fitter().learn(receipt, usage.as_ref());
        self.publish();
        if let Some(truncation) = &lesson.event {
            self.app.events.emit(&self.record.origin, truncation);
            self.slot.iter().for_each(Slot::doubt);
        }
        (self.record.usage, self.record.lesson) = (usage, Some(lesson));
    }

    pub(super) fn served(mut self) {
        self.record.ending = Ending::Served;
    }

    /// The reply turned into an error after its head had been relayed.
    pub(super) fn interrupted(mut self, refusal: Option<&Refusal>, usage: Option<Usage>) {
        let overflow =
            self.receipt.take().and_then(|it| self.app.fitter().learn_error(it, refusal));
        if let Some(event) = overflow {
            self.publish();
            self.overflowed(event);
        }
        self.record.usage = usage;
        let cause =
            format!("the upstream {} broke off a reply with an error.", self.upstream_name());
        self.end(Ending::Interrupted, cause);
    }

    /// The connection broke or stalled after the reply's head had been relayed.
    pub(super) fn broke(self, failure: &Failure) {
        let cause = error::unfinished(self.upstream_name(), failure);
        self.end(Ending::Failed(failure.code()), cause);
    }

    /// Ends the request with an error of trimtab's own.
    pub(super) fn fail<B: From<String>>(self, error: Error) -> Response<B> {
        let (ending, cause) = (Ending::Failed(error.code()), error.to_string());
        let mut response = error.into_response(self.exchange().request().format());
        self.describe(response.headers_mut());
        self.end(ending, cause);
        response
    }

    pub(super) fn end(mut self, ending: Ending, cause: String) {
        (self.record.ending, self.record.cause) = (ending, Some(cause));
    }

    fn overflowed(&mut self, event: Event) {
        self.app.events.emit(&self.record.origin, &event);
        self.slot.iter().for_each(Slot::refresh_soon);
        self.record.overflow = Some(event);
    }

    fn upstream_name(&self) -> &str {
        &self.record.origin.names.upstream
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.record.accepted.is_none() {
            self.exchange().undelivered();
        }
        self.record.log();
        let bill = self.app.journal.record(&self.record, &self.app.config.load().settings.models);
        self.app.metrics.record(&self.record, &bill);
    }
}
