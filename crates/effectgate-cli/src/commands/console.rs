//! `login`, and opening the console.

use std::process::{Command, Stdio};

use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use serde_json::{Value, json};

use super::Invocation;
use crate::exit::{Exit, Outcome};
use crate::render;

pub(super) async fn login(gate: &Invocation, qr: bool) -> Outcome {
    gate.print(&gate.client.post(&["login"], &json!({})).await?, |link: &Value| {
        let url = link["url"].as_str().unwrap_or_default();
        // Light on dark, as most terminals are.
        let code = QrCode::new(url).ok().filter(|_| qr).map(|code| {
            let mut image = code.render::<Dense1x2>();
            image.dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build()
        });
        // The link is alone on standard output, for a script to take.
        let code = code.unwrap_or_default();
        render::tell(&format!(
            "{code}\nThis link signs in to the console once, within ten minutes:"
        ));
        url.to_owned()
    });
    Ok(Exit::Succeeded)
}

/// Has the desktop's browser open `url`, if there is a desktop.
pub(crate) fn open_in_browser(url: &str) {
    let has_display =
        ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    let opener =
        if cfg!(target_os = "macos") { Some("open") } else { has_display.then_some("xdg-open") };
    if let Some(opener) = opener {
        // The link is printed too.
        let (mut opener, null) = (Command::new(opener), Stdio::null);
        let _ = opener.arg(url).stdin(null()).stdout(null()).stderr(null()).spawn();
    }
}
