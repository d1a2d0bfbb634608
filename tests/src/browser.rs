//! Headless Chromium, driven through chromedriver's WebDriver routes.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::Client;
use crate::process::{Process, Signal, descendants, free_port, signal};
use crate::{eventually, until};

pub struct Browser {
    driver: Process,
    client: Client,
    session: String,
    _home: TempDir,
}

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

impl Browser {
    /// `None` unless `chromium` and `chromedriver` are on the PATH.
    pub fn start() -> Option<Self> {
        let (chromium, driver) = (on_path("chromium")?, on_path("chromedriver")?);
        let (home, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut command = Command::new(driver);
        // A zone far from UTC shows up any time that is read as local.
        command.arg(format!("--port={port}")).env("HOME", home.path()).env("TZ", "Asia/Tokyo");
        let driver = Process::spawn(&mut command);
        let client = Client::new(&format!("http://127.0.0.1:{port}"), None);
        until("chromedriver listens", || client.try_send("GET", "/status", &[], b"").is_ok());

        let profile = format!("--user-data-dir={}", home.path().join("profile").display());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1400,1000",
            &profile,
        ];
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let reply = client.post("/session", json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("/session/{}", reply["value"]["sessionId"].as_str().unwrap());
        Some(Self { driver, client, session, _home: home })
    }

    pub fn open(&self, url: &str) {
        self.command("url", json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until an expression is true, through any change of page.
    #[track_caller]
    pub fn until(&self, expression: &str) {
        let body = json!({"script": format!("return Boolean({expression})"), "args": []});
        until(expression, || self.attempt("execute/sync", &body) == Some(json!(true)));
    }

    /// Clicks the link that shows this text.
    #[track_caller]
    pub fn follow(&self, text: &str) {
        self.act(("link text", text), "click", &json!({}));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(("css selector", selector), "click", &json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(("css selector", selector), "value", &json!({"text": text}));
    }

    #[track_caller]
    pub fn double_click(&self, selector: &str) {
        let [down, up] = ["pointerDown", "pointerUp"].map(button);
        self.use_mouse(&[self.move_within(selector)(0.5), down.clone(), up.clone(), down, up]);
    }

    /// Drags the mouse across the middle of an element, from left to right.
    #[track_caller]
    pub fn drag_across(&self, selector: &str) {
        let to = self.move_within(selector);
        self.use_mouse(&[
            to(0.3),
            button("pointerDown"),
            to(0.5),
            to(0.7),
            button("pointerUp"),
            to(-0.01),
        ]);
    }

    /// Makes the mouse's move to some share of an element's width.
    #[track_caller]
    fn move_within(&self, selector: &str) -> impl Fn(f64) -> Value {
        let element = format!("document.querySelector({})", json!(selector));
        self.value(&format!("{element}.scrollIntoView({{block: 'center'}})"));
        let area = self.value(&format!("{element}.getBoundingClientRect().toJSON()"));
        move |share| {
            let size = |name: &str| area[name].as_f64().unwrap();
            let (x, y) = (size("x") + share * size("width"), size("y") + size("height") / 2.0);
            json!({"type": "pointerMove", "x": x as i64, "y": y as i64})
        }
    }

    #[track_caller]
    fn use_mouse(&self, steps: &[Value]) {
        self.command(
            "actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}),
        );
    }

    /// The warnings and errors that the console has had since it was last asked.
    pub fn console_warnings(&self) -> Vec<String> {
        let entries = self.command("se/log", json!({"type": "browser"}));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    /// A live page can replace an element between finding it and using it.
    #[track_caller]
    fn act(&self, (using, value): (&str, &str), action: &str, body: &Value) {
        eventually(&format!("{value} takes a {action}"), || {
            let found = self.attempt("element", &json!({"using": using, "value": value}))?;
            self.attempt(&format!("element/{}/{action}", found[ELEMENT].as_str()?), body)
        });
    }

    #[track_caller]
    fn command(&self, name: &str, body: Value) -> Value {
        self.client.post(&format!("{}/{name}", self.session), body)["value"].take()
    }

    fn attempt(&self, name: &str, body: &Value) -> Option<Value> {
        let reply = self.client.send("POST", &format!("{}/{name}", self.session), body);
        (reply.status == 200).then(|| reply.ok()["value"].take())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if self.client.try_send("DELETE", &self.session, &[], b"").is_err() {
            descendants(self.driver.pid()).into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
        }
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn button(action: &str) -> Value {
    json!({"type": action, "button": 0})
}
