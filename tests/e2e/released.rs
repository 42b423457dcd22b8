//! Every name that a release has had still works. Add to the list, and never take from it.

use crate::support::*;

fn released(kind: &str) -> Value {
    include_str!("../fixtures/released-0.1.0.json").parse::<Value>().unwrap()[kind].take()
}

fn names(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

#[tokio::test]
async fn flags_variables_and_keys() {
    for (name, flags) in released("commands").as_object().unwrap() {
        let help = run(NOWHERE, &[name, "--help"]).await.1;
        for flag in names(flags).iter().chain(&names(&released("settings"))) {
            assert!(help.contains(&format!("  --{}", flag.replace('_', "-"))), "{name} {flag}");
        }
    }

    // A blank value counts as unset, but its name is still checked.
    let blank = |kind, except: &[&str]| {
        let keys = names(&released(kind)).into_iter().filter(|key| !except.contains(&key.as_str()));
        keys.map(|key| format!("{key} = ''\n")).collect::<String>()
    };
    let config = format!(
        "{}[models.m]\n{}[upstreams.u]\nurl = '{NOWHERE}'\nmodels = 'x'\nheaders = {{}}\n{}",
        blank("settings", &["config"]),
        blank("model_keys", &[]),
        blank("upstream_keys", &["url", "models", "headers"])
    );
    let (folder, mut explain) = (Folder::new(), command(NOWHERE));
    explain.args(["explain", &folder.write("request", turns(0).to_string())]);
    explain.args(["--state", "off", "--config", &folder.write("config", config)]);
    for key in names(&released("settings")) {
        explain.env(format!("TRIMTAB_{}", key.to_uppercase()), "");
    }
    let (code, _, complaints) = finish(explain).await;
    assert_eq!((code, complaints.as_str()), (Some(0), ""));
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "process metrics need Linux")]
async fn headers_routes_events_and_metrics() {
    let folder = Folder::new();
    let (_upstream, mut proxy) =
        simulated(Behaviour::new(2_000), &["--events", &folder.path("events")]);
    let asked = [("x-trimtab-mode", "trim"), ("x-trimtab-max-prompt-tokens", "100000")];
    let answer = ask_with(&proxy, &asked, turns(40).to_string()).await;
    for header in names(&released("response_headers")) {
        assert!(answer.headers.contains_key(&header), "{header}");
    }
    for route in names(&released("admin_routes")) {
        let request = Request::get(format!("{}{route}", proxy.admin_url)).body(http::whole(""));
        let status = Client::default().send(request.unwrap()).await.unwrap().status();
        assert_eq!(status, if route == "/explain" { 400 } else { 200 }, "{route}");
    }
    let metrics = admin(&proxy, "/metrics").await.text();
    for (name, labels) in released("metrics").as_object().unwrap() {
        let family = metrics.split_once(&format!("# TYPE {name} ")).expect(name).1;
        let series = family.lines().nth(1).unwrap();
        assert!(names(labels).iter().all(|it| series.contains(&format!("{it}=\""))), "{series}");
    }

    terminate(&mut proxy).await;
    let events: Vec<Value> = folder.read("events").lines().map(|it| it.parse().unwrap()).collect();
    for (name, fields) in released("events").as_object().unwrap() {
        let event = events.iter().find(|event| event["event"] == **name).expect(name);
        assert!(names(fields).iter().all(|field| event.get(field).is_some()), "{event}");
    }
}
