//! A program that uses `trimtab-core` as its README says. It must compile against every later release.

use std::time::SystemTime;

use trimtab_core::{
    Fitter, Format, Policy, Refusal, Source, StreamReader, Target, Unreadable, Usage, Window,
};

#[test]
fn the_documented_use() -> Result<(), Unreadable> {
    let (fitter, policy) = (Fitter::new(0x5eed), Policy::default());
    let target = Target::new("upstream", "m", Some(Window::new(800, Source::Explicit)));
    for is_stream in [false, true] {
        let body =
            serde_json::json!({"messages": trimtab_tests::chat(is_stream.into(), 20)}).to_string();
        let request = fitter.read(Format::Chat, fitter.caller(&[is_stream.into()]), body.into())?;
        let mut exchange = fitter.fit(&request, target, &policy, SystemTime::now());
        assert!(exchange.cuts().dropped > 0 && exchange.estimate() < exchange.original_estimate());
        assert!(exchange.estimate() <= exchange.budget().effective_budget);
        let first: Vec<u8> = exchange.body().pieces.concat();

        let refusal = Refusal::of(400, b"prompt is too long: 600 tokens > 500").unwrap();
        assert!(
            exchange.refused(&refusal).resend
                && exchange.body().pieces.concat().len() < first.len()
        );

        let mut stream = StreamReader::new(Format::Chat, false);
        stream.push(b"data: {\"usage\":{\"prompt_tokens\":300}}\n\n"[..].into(), drop);
        let whole = Usage::of_reply(Format::Chat, br#"{"usage":{"prompt_tokens":300}}"#);
        assert!(whole.is_some() && whole.as_ref() == stream.usage());
        fitter.learn(exchange.delivered().receipt, whole.as_ref());
    }
    Ok(())
}
