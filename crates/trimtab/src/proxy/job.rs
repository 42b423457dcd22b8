//! The work of fitting one request, done on the worker thread only if the request is small.

use std::sync::Arc;
use std::time::SystemTime;

use trimtab_core::{Exchange, Fitter, Policy, Prepared, Recovery, Refusal, Request, Target};

use crate::offload::Offload;

pub(super) struct Job<'a> {
    pub(super) fitter: &'a Arc<Fitter>,
    pub(super) request: &'a Request,
    pub(super) target: Target<'a>,
    pub(super) policy: &'a Policy,
    pub(super) now: SystemTime,
    /// Set for a large request.
    pub(super) offload: Option<&'a Offload>,
}

impl<'a> Job<'a> {
    pub(super) async fn fit(&self) -> Exchange<'a> {
        if let Some(offload) = self.offload
            && let Some((exchange, ())) = Box::pin(self.elsewhere(offload, None, |_| ())).await
        {
            return exchange;
        }
        self.fitter.fit(self.request, self.target, self.policy, self.now)
    }

    /// Tells `exchange` of a refusal, which may fit the request again.
    pub(super) async fn refused(&self, exchange: &mut Exchange<'a>, refusal: &Refusal) -> Recovery {
        let Some(offload) = self.offload else { return exchange.refused(refusal) };
        let (so_far, refusal) = (Some(exchange.to_prepared()), refusal.clone());
        let work = self.elsewhere(offload, so_far, move |it| it.refused(&refusal));
        let Some((next, recovery)) = work.await else { return Recovery::default() };
        *exchange = next;
        recovery
    }

    /// On another thread, takes up the work `so_far` or else fits the request, and then takes `step`.
    async fn elsewhere<T: Send + 'static>(
        &self,
        offload: &Offload,
        so_far: Option<Prepared>,
        step: impl FnOnce(&mut Exchange) -> T + Send + 'static,
    ) -> Option<(Exchange<'a>, T)> {
        let Self { target, now, .. } = *self;
        let (fitter, request, policy) =
            (Arc::clone(self.fitter), self.request.clone(), self.policy.clone());
        let (upstream, model) = (target.upstream.to_owned(), target.model.to_owned());
        let Target {
            window,
            may_truncate,
            reports_usage,
            takes_any_allowance,
            distrusts_fallback,
            ..
        } = target;
        let work = move || {
            let mut target = Target::new(&upstream, &model, window);
            (target.may_truncate, target.reports_usage) = (may_truncate, reports_usage);
            target.takes_any_allowance = takes_any_allowance;
            target.distrusts_fallback = distrusts_fallback;
            let mut exchange = match so_far {
                Some(prepared) => fitter.resume(&request, target, &policy, now, prepared),
                None => fitter.fit(&request, target, &policy, now),
            };
            let outcome = step(&mut exchange);
            (exchange.to_prepared(), outcome)
        };
        let (prepared, outcome) = offload.run(work).await?;
        Some((self.fitter.resume(self.request, target, self.policy, now, prepared), outcome))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::json;
    use trimtab_core::{Caller, Format, Source, Window};

    use super::*;

    /// A chat that overflows the window it is believed to have, and a fitter that has not met it.
    struct Scene {
        fitter: Arc<Fitter>,
        request: Request,
        policy: Policy,
    }

    impl Scene {
        fn new() -> Self {
            let message = |number: usize| {
                let content = format!("Parcel {number} went to depot {} today.", number * 7);
                json!({"role": (["user", "assistant"][number % 2]), "content": content})
            };
            let body = json!({"messages": Vec::from_iter((0..801).map(message))}).to_string();
            let fitter = Arc::new(Fitter::new(1));
            let request = fitter.read(Format::Chat, Caller::default(), body.into()).unwrap();
            Self { fitter, request, policy: Policy::default() }
        }

        fn job<'a>(&'a self, offload: Option<&'a Offload>) -> Job<'a> {
            let Self { fitter, request, policy } = self;
            let target = Target::new("upstream", "m", Some(Window::new(8_000, Source::Fallback)));
            Job { fitter, request, target, policy, now: SystemTime::UNIX_EPOCH, offload }
        }
    }

    fn refusal() -> Refusal {
        Refusal::of(400, br#"{"error": "prompt is too long"}"#).unwrap()
    }

    #[test]
    fn no_fit_of_a_large_request_runs_without_a_turn() {
        let (scene, busy) = (Scene::new(), Offload::new(0));
        let (small, large) = (scene.job(None), scene.job(Some(&busy)));
        assert!(large.fit().now_or_never().is_none());
        let mut exchange = small.fit().now_or_never().unwrap();
        assert!(large.refused(&mut exchange, &refusal()).now_or_never().is_none());
        assert_eq!(exchange.resends(), 0);
        assert!(small.refused(&mut exchange, &refusal()).now_or_never().unwrap().resend);
    }

    #[tokio::test]
    async fn either_thread_sends_the_same_after_each_refusal() {
        let attempts = async |offload: Option<&Offload>| {
            let scene = Scene::new();
            let job = scene.job(offload);
            let (mut exchange, mut attempts) = (job.fit().await, Vec::new());
            loop {
                let body = exchange.body().pieces.concat();
                let Recovery { resend, event, .. } = job.refused(&mut exchange, &refusal()).await;
                attempts.push((body, event));
                if !resend {
                    return attempts;
                }
            }
        };
        let inline = attempts(None).await;
        assert_eq!(inline.len(), 4);
        assert!(attempts(Some(&Offload::new(1))).await == inline);
    }
}
