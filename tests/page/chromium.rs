//! Headless Chromium, driven over WebDriver by the `chromedriver` on the PATH.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::processes::{Running, until};
use crate::server::{between, http};

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Chromium {
    address: String,
    session: String,
    _driver: Running,
}

impl Chromium {
    pub fn start() -> Self {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
        let driver = Running::start(Command::new("chromedriver").arg("--port=0"));
        until("chromedriver", || driver.output("out").contains("started successfully"));
        let address =
            format!("127.0.0.1:{}", between(&driver.output("out"), "fully on port ", "."));
        let mut browser = Self { address, session: "/session".into(), _driver: driver };
        // Chromium does not start as root with its sandbox.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let args: Vec<_> = FLAGS.iter().chain(flags).chain(&as_root).collect();
        let wanted = json!({"alwaysMatch": {"goog:chromeOptions": {"args": args}}});
        let session = browser.call("", json!({"capabilities": wanted})).unwrap();
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let path = format!("{}{path}", self.session);
        let reply = http(&self.address, "POST", &path, &[], &body.to_string()).unwrap();
        match reply.status {
            200 => Ok(serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take()),
            _ => Err(reply.body),
        }
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).unwrap();
    }

    pub fn value(&self, expression: &str) -> Result<Value, String> {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        let has_text = |page: Value| page.as_str().is_some_and(|page| page.contains(text));
        until(text, || self.value("document.body.innerText").is_ok_and(has_text));
    }

    /// Tries again if a refresh has replaced the element.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = || {
            let found =
                self.call("/element", json!({"using": "css selector", "value": selector}))?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.call(&format!("/element/{id}/{action}"), body.clone())
        };
        until(selector, || attempt().is_ok());
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn clear(&self, selector: &str) {
        self.act(selector, "clear", json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text}));
    }

    pub fn back(&self) {
        self.call("/back", json!({})).unwrap();
    }

    pub fn reload(&self) {
        self.call("/refresh", json!({})).unwrap();
    }

    #[track_caller]
    pub fn await_true(&self, expression: &str) {
        until(expression, || self.value(expression) == Ok(json!(true)));
    }

    pub fn text(&self) -> String {
        self.value("document.body.innerText").unwrap().as_str().unwrap().into()
    }

    /// Where the middle of an element is in the window.
    pub fn middle(&self, selector: &str) -> Value {
        let rectangle = format!("document.querySelector({selector:?}).getBoundingClientRect()");
        self.value(&format!("(r => [r.x + r.width / 2, r.y + r.height / 2])({rectangle})")).unwrap()
    }

    /// Clicks whatever is at a point. The second click of a double click has a `count` of 2.
    pub fn click_at(&self, point: &Value, count: u8) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({
                "type": kind, "x": point[0], "y": point[1], "button": "left", "clickCount": count,
            });
            self.devtools("Input.dispatchMouseEvent", event);
        }
    }

    pub fn delay(&self, milliseconds: u32) {
        let link = json!({"latency": milliseconds, "throughput": 1e9});
        self.call("/chromium/network_conditions", json!({"network_conditions": link})).unwrap();
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": params})).unwrap()
    }

    /// Checks that the page fits a phone and a desktop, and saves both to `LOCKSET_SCREENSHOTS` if set.
    #[track_caller]
    pub fn look(&self, name: &str) {
        for (width, height) in [(375, 760), (1200, 560)] {
            let screen =
                json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
            self.devtools("Emulation.setDeviceMetricsOverride", screen);
            if let Some(directory) = std::env::var_os("LOCKSET_SCREENSHOTS") {
                let shot = self.devtools("Page.captureScreenshot", json!({}));
                let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
                let path = Path::new(&directory).join(format!("{name}-{width}.png"));
                std::fs::write(path, png).unwrap();
            }
            let needed = self.value("document.documentElement.scrollWidth").unwrap();
            assert!(needed.as_u64().unwrap() <= width, "{name} needs {needed} pixels of {width}");
        }
    }
}

impl Drop for Chromium {
    /// Killing the driver alone would leave the browser running.
    fn drop(&mut self) {
        let _ = http(&self.address, "DELETE", &self.session, &[], "");
    }
}
