//! From a page to a decision in a real browser, and who is refused on the way.

use patchwatch_tests::browser::Browser;
use patchwatch_tests::collector::{ADMIN_TOKEN, Collector};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::NEW_KERNEL;
use patchwatch_tests::http::Client;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{cannot_run, until};
use serde_json::json;

use crate::alerts::speed_up_jobs;
use crate::decisions::send_cohort;

const FORM: (&str, &str) = ("Content-Type", "application/x-www-form-urlencoded");

#[test]
fn an_alerts_link_leads_to_the_hurt_cohort_where_its_cost_is_accepted() {
    let Some(browser) = Browser::start() else {
        return cannot_run("this test needs chromium and chromedriver on the PATH");
    };
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    send_cohort(&collector, "calm", 1.0);
    send_cohort(&collector, "hurt & co", 1.15);
    speed_up_jobs(&collector, &database);
    let fired = receiver.wait_for("it pages", |message| message.event == "alert.firing").alert;
    collector.cli(&["gate"]).ends(1, "fail");

    browser.open(fired["url"].as_str().unwrap());
    let mut refusals = 0;
    until("the page and the check for a session were refused", || {
        refusals += browser.console_warnings().concat().matches("status of 401").count();
        refusals == 2
    });
    browser.fill(
        "[name=token]",
        collector.cli(&["token", "create", "on call", "--scope", "admin"]).ok(),
    );
    browser.click("#sign-in button");
    browser.until("document.querySelector('.chosen th')?.textContent === 'hurt & co' && document.querySelector('.limit')");
    assert!(
        browser
            .value("document.querySelector('#next-wave').value")
            .as_str()
            .unwrap()
            .contains("calm-")
    );
    each_action_happens_once_and_can_be_undone(&browser, &collector);
    browser.fill("form[action$='/accept'] [name=reason]", "The flaw is being exploited");
    browser.click("form[action$='/accept'] button");
    browser.until("document.querySelector('.answer .decision')?.textContent === 'Continue'");
    browser
        .until("document.querySelector('#timeline').textContent.includes('accepted · by on call')");
    collector.cli(&["gate"]).ends(0, "on call accepted a cost of up to");
    receiver.wait_for("it resolves", |message| {
        message.event == "alert.resolved" && message.alert["id"] == fired["id"]
    });

    // A zoom of a chart that has no clock time is kept in the address, and can be undone.
    browser.until("document.querySelector('[aria-label^=Aligned] .nsewdrag')");
    until("a drag has zoomed", || {
        browser.drag_across("[aria-label^=Aligned] .nsewdrag");
        browser.value("location.search.includes('zoom.aligned')") == true
    });
    let range = "String(document.querySelector('[aria-label^=Aligned]')?.layout?.xaxis.range)";
    let zoomed = browser.value(range);
    browser.value("history.back()");
    browser.until(&format!(
        "!document.querySelector('main[aria-busy], .unzoom') && {range} !== {zoomed}"
    ));
    browser.value("history.forward()");
    browser.until(&format!("!document.querySelector('main[aria-busy]') && {range} === {zoomed}"));
    browser.click(".unzoom");
    browser.until("!location.search.includes('zoom') && location.search.includes('cohort=')");
    // The address changes first. The page that follows it would take the focus away.
    browser.until("!document.querySelector('main[aria-busy], .unzoom')");
    assert_eq!(browser.console_warnings(), [""; 0]);

    // After Back, a control shows what the page shows.
    let metric = "document.querySelector('main:not([aria-busy]) [name=metric]')?.selectedIndex";
    browser.click("select[name=metric] option:nth-child(2)");
    browser.until(&format!("location.search.includes('metric=') && {metric} === 1"));
    browser.value("history.back()");
    browser.until(&format!("{metric} === 0"));

    // A link from a pager comes with no cookie and no referrer.
    browser.open(&format!(
        "data:text/html,<a rel=noreferrer href='{}/hosts?name=hurt'>open</a>",
        collector.url
    ));
    browser.follow("open");
    browser.until("document.querySelector('h1')?.textContent === 'Hosts'");
    let csv = browser.value(
        "fetch(document.querySelector('a[href^=\"/hosts.csv\"]').href).then(reply => reply.text())",
    );
    assert_eq!(
        json!(csv.as_str().unwrap().lines().count() - 1),
        browser.value("document.querySelectorAll('tbody tr').length")
    );

    browser.open(fired["url"].as_str().unwrap());
    browser.click("input[name=by]");
    browser.until("document.querySelector('#live').textContent.startsWith('Paused while in use')");
    collector.cli(&["token", "revoke", "1"]).ok();
    browser.until("document.querySelector('h1')?.textContent === 'Sign in'");
}

fn each_action_happens_once_and_can_be_undone(browser: &Browser, collector: &Collector) {
    let form = |action: &str| format!("form[action$='/{action}']");
    let fill = |action: &str, name: &str, text: &str| {
        browser.value(&format!(
            "document.querySelector({}).closest('details').open = true",
            json!(form(action))
        ));
        browser.fill(&format!("{} [name={name}]", form(action)), text);
    };
    let send = |action: &str, button: &str| {
        browser.double_click(&format!("{} button", form(action)));
        browser
            .until(&format!("document.querySelector('#done')?.textContent === '{button}: done.'"));
    };
    fill("start", "where", "tema=a");
    browser.click(&format!("{} button", form("start")));
    browser.until("document.querySelector('.action .notice')?.textContent.includes('tema=a')");
    browser.value(&format!("document.querySelector({}).reset()", json!(form("start"))));
    assert!(browser.console_warnings().concat().contains("status of 4"));
    send("start", "Start");
    browser.until("document.querySelector('#progress .member.pass')?.textContent.endsWith('done')");
    fill("pause", "reason", "Lunch");
    send("pause", "Pause");
    send("resume", "Resume");
    fill("note", "reason", "Asked the vendor");
    send("note", "Add note");
    fill("silences", "reason", "Known");
    send("silences", "Silence");
    assert_eq!(collector.items("silences").len(), 1);
    send("end", "End the silence");
    assert_eq!(collector.items("silences").len(), 0);
    fill("waive", "reason", "The benchmark was running");
    send("waive", "Waive");
    collector.cli(&["gate"]).ends(0, "The benchmark was running");
    fill("waive", "reason", "It was not");
    browser.value(&format!("document.querySelector({}).hours.value = 0", json!(form("waive"))));
    send("waive", "Waive");
    let timeline = json!(collector.items(&format!("rollouts/{NEW_KERNEL}/timeline"))).to_string();
    for words in ["Paused: Lunch", "Resumed.", "Asked the vendor", "It was not"] {
        assert_eq!(timeline.matches(words).count(), 1, "{words}: {timeline}");
    }
    browser.value(&format!(
        "document.querySelector({}).closest('details').open = true",
        json!(form("accept"))
    ));
}

#[test]
fn a_read_token_an_ended_session_and_another_site_can_change_nothing() {
    let database = Database::new();
    let collector = Collector::start(&database);
    collector.post("rollouts", json!({"name": NEW_KERNEL, "at": "2024-01-03"}));
    let (browser, path) = (Client::new(&collector.url, None), format!("/rollouts/{NEW_KERNEL}"));
    let sign_in = |token: &str| {
        let reply = browser
            .try_send("POST", "/sign-in", &[FORM], format!("token={token}").as_bytes())
            .unwrap();
        reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned()
    };
    let open = |cookie: &str| browser.try_send("GET", &path, &[("Cookie", cookie)], b"").unwrap();
    let key_of = |cookie: &str| {
        Some(
            open(cookie)
                .text
                .split_once("name=\"form_key\" value=\"")?
                .1
                .split('"')
                .next()?
                .to_owned(),
        )
    };
    let post = |path: &str, cookie: &str, key: &str, header| {
        let form = format!("form_key={key}&up_to=9&reason=why&name=x&hours=1");
        browser
            .try_send("POST", path, &[FORM, ("Cookie", cookie), header], form.as_bytes())
            .unwrap()
            .status
    };
    let (admin, other, ended) = (sign_in(ADMIN_TOKEN), sign_in(ADMIN_TOKEN), sign_in(ADMIN_TOKEN));
    let reader = sign_in(collector.cli(&["token", "create", "reader", "--scope", "read"]).ok());
    let (key, ended_key, own) =
        (key_of(&admin).unwrap(), key_of(&ended).unwrap(), ("Origin", collector.url.as_str()));
    assert_eq!((open(&reader).status, key_of(&reader)), (200, None));
    assert_eq!(post("/sign-out", &ended, "", own), 303);
    assert_eq!(open(&ended).status, 401);

    let of_rollout = [
        "accept", "withdraw", "dismiss", "restore", "note", "unmark", "start", "pause", "resume",
        "waive",
    ]
    .map(|action| format!("{path}/{action}"));
    for action in of_rollout.iter().map(String::as_str).chain([
        "/marks",
        "/silences",
        "/silences/end",
        "/hosts/db-1/retire",
    ]) {
        let refusals = [
            post(action, &reader, &key, own),
            post(action, &ended, &ended_key, own),
            post(action, &admin, &key, ("Origin", "https://elsewhere.example")),
            post(action, &admin, &key, ("Sec-Fetch-Site", "same-site")),
            post(action, &admin, "", own),
            post(action, &other, &key, own),
        ];
        assert_eq!(refusals, [403, 401, 403, 403, 403, 403], "{action}");
    }
    let (timeline, accepted) =
        (format!("rollouts/{NEW_KERNEL}/timeline"), format!("rollouts/{NEW_KERNEL}/acceptances"));
    assert_eq!((collector.items(&timeline).len(), collector.items("silences").len()), (1, 0));
    for action in
        [&of_rollout[0], &of_rollout[2], &of_rollout[3], &of_rollout[4], "/silences", "/marks"]
    {
        assert_eq!(post(action, &admin, &key, own), 303, "{action}");
    }
    assert_eq!(
        [&accepted, "silences", "rollouts"].map(|list| collector.items(list).len()),
        [1, 1, 2]
    );
    assert_eq!(browser.try_send("GET", "hosts", &[("Cookie", &admin)], b"").unwrap().status, 401);
    database.sql("UPDATE sessions SET expires_at = now()");
    assert_eq!(open(&admin).status, 401);
}
