//! The few pages that the provider shows. They run no script.

use axum::http::StatusCode;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse, Response};

use super::answer::status_of;
use super::params::Params;
use crate::Provider;
use crate::error::Fault;

/// It has no `form-action`, which browsers would also apply to the redirect back to the client.
const POLICY: &str =
    "default-src 'none'; style-src 'self'; base-uri 'none'; frame-ancestors 'none'";

/// HTML in which all outside text has been escaped.
#[derive(Default)]
pub(super) struct Markup(String);

impl Markup {
    pub(super) fn text(self, text: &str) -> Self {
        Self(format!("{}<p>{}</p>\n", self.0, escape(text)))
    }

    pub(super) fn link(self, url: &str, text: &str) -> Self {
        let (before, url, text) = (self.0, escape(url), escape(text));
        Self(format!(
            "{before}<p><a href=\"{url}\" rel=\"noreferrer\">{text}</a></p>\n"
        ))
    }

    /// A button that posts `params` to `action`.
    pub(super) fn button(mut self, action: &str, params: &Params, text: &str) -> Self {
        self.0 += &format!(
            "<form method=\"post\" action=\"{}\" class=\"stack\">",
            escape(action)
        );
        for (name, value) in params.iter() {
            let (name, value) = (escape(name), escape(value));
            self.0 += &format!("<input type=\"hidden\" name=\"{name}\" value=\"{value}\">");
        }
        self.0 += &format!(
            "<button class=\"primary\">{}</button></form>\n",
            escape(text)
        );
        self
    }
}

impl Provider {
    pub(super) fn page(&self, status: StatusCode, heading: &str, Markup(body): Markup) -> Response {
        let site = escape(&self.api.relying_party().config().rp_name);
        let heading = escape(heading);
        let html = format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{heading} · {site}</title>
<link rel="stylesheet" href="/page.css">
<header class="bar"><span class="brand"><bdi>{site}</bdi></span></header>
<main><section class="welcome"><div class="card stack">
<h1>{heading}</h1>
{body}</div></section></main>
"#
        );
        (status, [(CONTENT_SECURITY_POLICY, POLICY)], Html(html)).into_response()
    }

    /// For a request that names no address that the browser can safely be sent to.
    pub(super) fn dead_end(&self, fault: Fault) -> Response {
        let (error, description) = fault.report();
        let body = Markup::default().text(description).text(TELL_THE_OPERATOR);
        self.page(status_of(error), CANNOT_CONTINUE, body)
    }
}

pub(super) const CANNOT_CONTINUE: &str = "This request cannot go on";
pub(super) const TELL_THE_OPERATOR: &str = "If this is unexpected, tell the site's operator.";

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('"', "&quot;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}
