//! Flags, variables and the file.

use crate::support::*;

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    let folder = Folder::new();
    for (flag, value) in [
        ("--window", "0"),
        ("--window", "8kb"),
        ("--trim-to", "1.5"),
        ("--oversize", "maybe"),
        ("--listen", "localhost"),
        ("--threads", "0"),
        ("--idle-timeout", "soon"),
        ("--max-body-size", "lots"),
        ("--state", "mysql://db"),
        ("--state", "redis://:a:b"),
        ("--upstream", "ftp://127.0.0.1"),
        ("--api-key-env", "NOT_SET_ANYWHERE"),
        ("--events", &folder.path("no/such/folder")),
    ] {
        let (code, _, error) = run(NOWHERE, &[flag, value]).await;
        assert!(code == Some(2) && error.contains(flag), "{flag}: {error}");
    }
    for (text, said) in [
        ("windw = 1", "\"windw\""),
        ("[models.m]\nlisten = 1", "[models.\"m\"]"),
        ("window = -1", "window of"),
        ("window = 1\nadmin_token = SECRET", "line 2, column 15"),
        ("[models.gpt-4.1]\nwindow = 1", "needs quotes"),
        ("[upstreams.a]\nmodels = ['*']", "has no url"),
    ] {
        let (code, _, error) = run(NOWHERE, &["--config", &folder.write("bad.toml", text)]).await;
        assert!(
            code == Some(2)
                && error.contains(said)
                && error.contains("bad.toml")
                && !error.contains("SECRET"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_cap_that_is_no_whole_number_above_zero_warns_and_caps_nothing() {
    let mock = Mock::accepting();
    for cap in ["0", "-5", "1.5"] {
        let proxy = mock.proxy(&["--window", "2000", "--max-prompt-tokens", cap]);
        assert_eq!(ask(&proxy, &turns(0)).await.figure("budget"), Some(1_750));
        logged(&proxy, "there is no cap").await;
    }
}

#[tokio::test]
async fn a_flag_beats_a_variable_beats_the_file_and_a_model_entry_beats_them_all() {
    let (mock, folder) = (Mock::accepting(), Folder::new());
    let text = "\u{FEFF}Window = 1_000 \r\nRESERVE = '0'\r\n[Models.\"big*\"]\r\nwindow = 9000\r\n[Models.big-small]\r\nmax-prompt-tokens = 500\r\n";
    let mut command = command(&mock.url());
    command
        .env("TRIMTAB_CONFIG", folder.write("trimtab.toml", text))
        .env("TRIMTAB_WINDOW", "")
        .env("TRIMTAB_WINDW", "1");
    let file = Proxy::spawn(&mut command).unwrap();
    logged(&file, "TRIMTAB_WINDW names no setting").await;
    let variable = Proxy::spawn(command.env("TRIMTAB_WINDOW", " 2000")).unwrap();
    let flag = Proxy::spawn(command.args(["--window", "3000"])).unwrap();
    for (proxy, model, budget) in [
        (&file, "m", 1_000),
        (&variable, "m", 2_000),
        (&flag, "m", 3_000),
        (&flag, "Big-one", 9_000),
        (&flag, "big-small", 500),
    ] {
        assert_eq!(
            ask(proxy, &with(turns(0), "model", model)).await.figure("budget"),
            Some(budget)
        );
    }
}

#[tokio::test]
async fn upstreams_are_chosen_by_model_each_with_its_own_key_and_headers() {
    let (general, azure, folder) = (Mock::accepting(), Mock::accepting(), Folder::new());
    let key = folder.write("key", "\u{FEFF}sk-azure\r\n");
    let text = format!(
        "[upstreams.azure]\nurl = '{}/'\nmodels = ['prod-*']\napi_key_file = '{key}'\napi_key_header = 'api-key'\n\
         headers = {{ x-team = 'blue' }}\n[models.prod-chat]\nwindow = 800",
        azure.url().replace("http://", "")
    );
    let proxy =
        general.proxy(&["--window", "2000", "--config", &folder.write("trimtab.toml", text)]);
    let post = async |path: &str, body: Value| {
        Client::default()
            .post(
                &format!("{}{path}", proxy.url),
                &[("authorization", "Bearer mine")],
                body.to_string(),
            )
            .await
            .unwrap()
    };
    let deployment = "/openai/deployments/prod-chat/chat/completions?api-version=1";
    assert_eq!(post(deployment, json!({"messages": chat(1, 0)})).await.figure("budget"), Some(700));
    post("/v1/embeddings", json!({"model": "prod-embed"})).await;
    post("/v1/chat/completions", turns(0)).await;

    let received = azure.take();
    assert_eq!(
        received.iter().map(|it| it.head.uri.to_string()).collect::<Vec<_>>(),
        [deployment, "/v1/embeddings"]
    );
    let credentials = |it: &Received| {
        ["authorization", "api-key", "x-team"].map(|name| it.header(name).unwrap_or("-").to_owned())
    };
    assert_eq!(credentials(&received[0]), ["-", "sk-azure", "blue"]);
    assert_eq!(credentials(&general.last()), ["Bearer mine", "-", "-"]);
}

#[tokio::test]
async fn help_version_and_completions_work() {
    for (arguments, said) in [
        (&["--help"][..], "Examples:"),
        (&["--version"], "trimtab 0."),
        (&["completions", "bash"], "--trim-to"),
    ] {
        let (code, output, _) = run(NOWHERE, arguments).await;
        assert!(code == Some(0) && output.contains(said));
    }
}

#[tokio::test]
async fn other_endpoints_follow_their_model_and_a_gateways_header_leaves_the_callers_key() {
    let (general, local, folder) = (Mock::accepting(), Mock::accepting(), Folder::new());
    let text = format!(
        "[upstreams.local]\nurl = '{}'\nmodels = ['nomic*']\nheaders = {{ gateway-auth = 'k' }}",
        local.url()
    );
    let proxy = general.proxy(&["--config", &folder.write("trimtab.toml", text)]);
    let chunked =
        http::streamed(stream::iter([Ok(zstd::encode_all(&br#"{"model":"nomic"}"#[..], 1)
            .unwrap()
            .into())]));
    for (path, body) in [("/v1/embeddings", chunked), ("/v1/realtime?model=nomic", http::whole(""))]
    {
        let request =
            Request::post(format!("{}{path}", proxy.url)).header("authorization", "Bearer mine");
        let request =
            request.header("content-type", "application/json").header("content-encoding", "zstd");
        Client::default().send(request.body(body).unwrap()).await.unwrap();
        assert_eq!(local.last().header("authorization"), Some("Bearer mine"));
    }
}
