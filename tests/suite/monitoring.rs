//! `/metrics`, the alert rules, and the log under a flood.

use beckon_tests::{Relay, Sandbox, Subscriber, envelope, repository, run, until};
use serde_json::Value;

#[test]
#[ignore = "needs promtool"]
fn the_metrics_count_what_happened_and_satisfy_promtool_and_the_alert_rules() {
    let sandbox = Sandbox::default();
    let relay = Relay::alone(&sandbox, &[]);
    let _player = Subscriber::online(&relay, "secret-channel");
    let sender = relay.sender();
    sender.final_status(sender.send(envelope("secret-channel", "m", 8)));
    sender.send(envelope("secret-absentee", "m", 8));
    assert_eq!(sender.exchange("not JSON"), "");

    assert_eq!(relay.get("/healthz"), (200, "ok\n".into()));
    let metrics = relay.get("/metrics").1;
    for line in [
        "beckon_healthy 1",
        "beckon_displays_online 1",
        "beckon_outbox_messages 1",
        "beckon_messages_accepted_total 2",
        r#"beckon_outcomes_total{state="sent"} 1"#,
        "beckon_delivery_seconds_count 1",
        r#"beckon_requests_refused_total{kind="invalid"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
    }
    assert!(
        metrics.lines().all(|line| line.starts_with(['#']) || line.starts_with("beckon_"))
            && !metrics.contains("secret")
    );
    sandbox.write("metrics", &metrics);
    run(sandbox.command("sh").args(["-c", "promtool check metrics < metrics"])).ok();

    run(sandbox
        .command("promtool")
        .args(["test", "rules"])
        .arg(repository().join("tests/outside/alerts.test.yml")))
    .ok();
    let rules = std::fs::read_to_string(repository().join("packaging/alerts.yml")).unwrap();
    for name in rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_') {
        assert!(
            !name.starts_with("beckon_") || metrics.contains(&format!("# TYPE {name} ")),
            "there is no {name}"
        );
    }
}

#[test]
fn a_runaway_client_cannot_flood_the_log() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let sender = relay.sender();
    (0..3000).for_each(|_| assert_eq!(sender.exchange("not JSON"), ""));
    let written = until("every refusal is logged or counted", || {
        let lines = relay.process.lines_with("refused a request");
        let count =
            |line: &String| serde_json::from_str::<Value>(line).unwrap()["lines"].as_u64().unwrap_or(1);
        (lines.iter().map(count).sum::<u64>() == 3000).then_some(lines.len())
    });
    assert!(written < 500, "{written} lines");
}
