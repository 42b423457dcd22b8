//! `trimtab status`.

use crate::support::*;

#[tokio::test]
async fn it_tells_of_the_newest_conversation_and_not_of_a_side_request() {
    let (_upstream, proxy) = simulated(
        Behaviour::new(100_000),
        &[&WINDOW[..], &["--admin-token", "a&b", "--oversize=reject"]].concat(),
    );
    let admin = ["status", "--admin-listen", proxy.admin_url.trim_start_matches("http://")];
    let status = async |flags: &[&str]| {
        run(NOWHERE, &[&admin[..], &["--admin-token", "a&b"], flags].concat()).await.1
    };
    assert_eq!(status(&[]).await, "trimtab: no conversation yet\n");

    let answer = ask(
        &proxy,
        &with(turns(40), "tools", json!([{"type": "function", "function": {"name": "f"}}])),
    )
    .await;
    for _ in 0..2 {
        ask(&proxy, &json!({"model": "sim", "messages": chat(7, 0)})).await;
    }
    ask(
        &proxy,
        &with(
            turns(41),
            "messages",
            [chat(1, 41), vec![json!({"role": "user", "content": prose(1, 120_000)})]].concat(),
        ),
    )
    .await;
    let (sent, total) =
        (answer.figure("estimate").unwrap(), answer.figure("original-estimate").unwrap());
    let [sent_k, total_k, saved_k] = [sent, total, total - sent].map(|it| f64::from(it) / 1e3);
    assert_eq!(
        status(&[]).await,
        format!("trimtab: sent {sent_k:.1}k of {total_k:.1}k tokens, 1 cut, {saved_k:.1}k saved\n")
    );
    let figures: Value = status(&["--json"]).await.parse().unwrap();
    assert!(
        figures["sent_tokens"] == sent
            && figures["conversation"] == answer.header("x-trimtab-conversation")
    );

    let (code, _, error) = run(NOWHERE, &admin).await;
    assert!(code == Some(2) && error.contains("admin token"), "{error}");
}

#[tokio::test]
async fn it_finds_the_proxy_under_run_and_names_the_address_if_there_is_none() {
    let own = command(NOWHERE).get_program().to_string_lossy().into_owned();
    let (_, out, error) = run(NOWHERE, &["run", "--admin-token", "t", "--", &own, "status"]).await;
    assert_eq!(out, "trimtab: no conversation yet\n", "{error}");
    let (code, _, error) = run(NOWHERE, &["status", "--admin-listen", "127.0.0.1:9"]).await;
    assert!(code == Some(2) && error.contains("127.0.0.1:9"), "{error}");
}
