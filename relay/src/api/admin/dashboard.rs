//! The dashboard's files, built into the program.

use axum::Router;
use axum::routing::get;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;

macro_rules! files {
    ($($media_type:literal: $($name:literal),+;)+) => {
        [$($((concat!("/", $name), $media_type, include_str!(concat!("../../../../dashboard/", $name)))),+),+]
    };
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "text/html; charset=utf-8": "index.html";
        "text/css; charset=utf-8": "style.css", "uplot/uPlot.min.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8":
            "main.js", "api.js", "dom.js", "words.js", "parts.js", "plot.js", "overview.js", "displays.js", "sends.js",
            "address.js", "chart.js", "filters.js", "groups.js", "health.js", "output.js", "problems.js", "steady.js",
            "table.js", "timeline.js", "devices.js", "webhooks.js", "uplot/uPlot.esm.js";
    };
    let not_found = (StatusCode::NOT_FOUND, "There is no such page. The dashboard is at /\n");
    files.into_iter().fold(Router::new().fallback(not_found), |router, (path, media_type, content)| {
        router.route(path.trim_end_matches("index.html"), get(([(CONTENT_TYPE, media_type)], content)))
    })
}
