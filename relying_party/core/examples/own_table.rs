//! An axum site with its own users, tables and sessions. It takes `PORT` and `DATABASE` (a file)
//! from the environment.

use std::env;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use axum::extract::{Json, State};
use axum::http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{Router, get, post};
use pqsk_rp_core::{
    Config, Credential, Error, LoginRequest, LoginResponse, LoginState, RegistrationRequest,
    RegistrationResponse, RegistrationState, RelyingParty, Requirement, User, Verdict,
};
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS users (id BLOB PRIMARY KEY, name TEXT UNIQUE COLLATE NOCASE);
    CREATE TABLE IF NOT EXISTS credentials (id BLOB PRIMARY KEY, user_id BLOB, data TEXT);
    CREATE TABLE IF NOT EXISTS ceremonies (id TEXT PRIMARY KEY, state TEXT, expires INTEGER);
    CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, name TEXT, expires INTEGER);";

const PAGE: &str = r#"<!doctype html>
<html lang="en">
<title>Example site</title>
<label>User name <input id="username" autocomplete="username"></label>
<button id="register">Register</button>
<button id="signIn">Sign in</button>
<p id="message" role="status"></p>
<script type="module">
  import { Client } from "/pqsk.js";
  for (const button of document.querySelectorAll("button")) {
    button.onclick = async () => {
      message.textContent = await new Client()[button.id]({ username: username.value })
        .then((user) => `Signed in as ${user.username}.`, (error) => error.message);
    };
  }
</script>"#;

#[derive(Clone)]
struct Site {
    rp: RelyingParty,
    db: Arc<Mutex<Connection>>,
}

#[derive(Deserialize)]
struct Start<Request> {
    username: Option<String>,
    #[serde(default)]
    discoverable: bool,
    #[serde(flatten)]
    request: Request,
}

#[derive(Deserialize)]
struct Finish<Answer> {
    ceremony: String,
    credential: Answer,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port: u16 = env::var("PORT").map_or(Ok(3000), |port| port.trim().parse())?;
    let file = env::var("DATABASE").unwrap_or("site.db".into());
    let db = Connection::open(file)?;
    db.execute_batch(SCHEMA)?;
    let db = Arc::new(Mutex::new(db));
    let origin = format!("http://localhost:{port}");
    let rp = RelyingParty::new(Config::new([&origin])?)?;

    // `Json` demands its media type, which other sites' forms cannot send.
    let module = (
        [(CONTENT_TYPE, "text/javascript")],
        include_str!("../../web/pqsk.js"),
    );
    let app = Router::new()
        .route("/", get(Html(PAGE)))
        .route("/pqsk.js", get(module))
        .route("/api/register/start", post(start_registration))
        .route("/api/register/finish", post(finish_registration))
        .route("/api/login/start", post(start_login))
        .route("/api/login/finish", post(finish_login))
        .route("/api/session", get(session))
        .with_state(Site { rp, db });
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("Open {origin}");
    Ok(axum::serve(listener, app).await?)
}

/// Makes an account. To add a key to one, pass its ID and credentials, once its user has signed in.
async fn start_registration(
    State(site): State<Site>,
    Json(mut body): Json<Start<RegistrationRequest>>,
) -> Reply {
    let name = body.username.as_deref().unwrap_or_default().trim();
    if !(1..=64).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(Error::malformed("user name", "it needs 1 to 64 printable characters").into());
    }
    // A conditional registration needs no touch, so it is not for strangers.
    body.request.mediation = None;
    if body.discoverable {
        body.request.resident_key = Some(Requirement::Required);
    }
    let id: [u8; 16] = rand::random();
    let user = User { id: &id, name };
    let begun =
        site.rp
            .begin_registration(user, &[], &body.request, SystemTime::now(), rand::fill)?;
    let reply = site.open_ceremony(begun.options, (begun.state, id, name))?;
    Ok(Json(reply).into_response())
}

async fn finish_registration(
    State(site): State<Site>,
    Json(body): Json<Finish<RegistrationResponse>>,
) -> Reply {
    let (state, id, name): (RegistrationState, Vec<u8>, String) =
        site.take_ceremony(&body.ceremony)?;
    let new = site
        .rp
        .finish_registration(&state, &body.credential, SystemTime::now())?
        .credential;

    // The unique indexes refuse a name or a credential ID that is taken.
    {
        let mut db = site.db();
        let tx = db.transaction()?;
        tx.execute("INSERT INTO users VALUES (?, ?)", (&id, &name))?;
        let key = (&new.id, &id, json!(new).to_string());
        tx.execute("INSERT INTO credentials VALUES (?, ?, ?)", key)?;
        tx.commit()?;
    }
    site.sign_in(
        &name,
        json!({"username": name, "algorithm": new.algorithm.cose()}),
    )
}

async fn start_login(State(site): State<Site>, Json(body): Json<Start<LoginRequest>>) -> Reply {
    let mut keys: Option<Vec<Credential>> = None;
    if let Some(name) = &body.username {
        let query = "SELECT data FROM credentials JOIN users ON users.id = user_id WHERE name = ?";
        let rows: Vec<String> = (site.db().prepare(query)?)
            .query_map([name.trim()], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        keys = Some(
            rows.iter()
                .map(|data| parse(data))
                .collect::<Result<_, _>>()?,
        );
    }
    let begun = site.rp.begin_login(
        keys.as_deref(),
        &body.request,
        SystemTime::now(),
        rand::fill,
    )?;
    Ok(Json(site.open_ceremony(begun.options, begun.state)?).into_response())
}

async fn finish_login(State(site): State<Site>, Json(body): Json<Finish<LoginResponse>>) -> Reply {
    let state: LoginState = site.take_ceremony(&body.ceremony)?;
    let assertion = site
        .rp
        .finish_login(&state, &body.credential, SystemTime::now())?;
    let query = "SELECT name, data FROM credentials JOIN users ON users.id = user_id WHERE credentials.id = ?";
    let row = (site.db()).query_row(query, [assertion.credential_id()], |row| row.try_into());
    let (name, data): (String, String) = row.optional()?.ok_or(Error::UnknownCredential)?;

    match assertion.verify(&parse(&data)?, rand::fill)? {
        Verdict::Retry(again) => {
            let mut reply = site.open_ceremony(again.options, again.state)?;
            reply["error"] = "retry".into();
            reply["message"] = "Touch your key once more to finish signing in.".into();
            Ok((StatusCode::CONFLICT, Json(reply)).into_response())
        }
        Verdict::Valid(change) => {
            let signed_in = change.commit(|_, after| site.swap(&data, after))?;
            let tier = signed_in.evidence.tier.map(|tier| tier.name());
            site.sign_in(&name, json!({"username": name, "tier": tier}))
        }
    }
}

async fn session(State(site): State<Site>, headers: HeaderMap) -> Reply {
    let cookies = headers
        .get(COOKIE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let token = cookies
        .split("; ")
        .find_map(|pair| pair.strip_prefix("session="));
    let query = "SELECT name FROM sessions WHERE id = ? AND expires > unixepoch()";
    let name: Option<String> =
        (site.db().query_row(query, [token], |row| row.get(0))).optional()?;
    Ok(Json(json!({"username": name})).into_response())
}

impl Site {
    fn db(&self) -> MutexGuard<'_, Connection> {
        self.db.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores `after` if the row still holds the text that was read.
    fn swap(&self, read: &str, after: &Credential) -> Result<bool, Refusal> {
        let update = "UPDATE credentials SET data = ? WHERE id = ? AND data = ?";
        let values = (json!(after).to_string(), &after.id, read);
        Ok(self.db().execute(update, values)? == 1)
    }

    fn open_ceremony(&self, options: Value, state: impl Serialize) -> Result<Value, Refusal> {
        let (db, id) = (self.db(), token());
        db.execute("DELETE FROM ceremonies WHERE expires < unixepoch()", [])?;
        let insert = "INSERT INTO ceremonies VALUES (?, ?, unixepoch() + 300)";
        db.execute(insert, (&id, json!(state).to_string()))?;
        Ok(json!({"ceremony": id, "publicKey": options}))
    }

    /// Of several requests with one ceremony, only the first finds it.
    fn take_ceremony<T: DeserializeOwned>(&self, id: &str) -> Result<T, Refusal> {
        let take = "DELETE FROM ceremonies WHERE id = ? RETURNING state";
        let state: Option<String> = self
            .db()
            .query_row(take, [id], |row| row.get(0))
            .optional()?;
        let state = state.and_then(|state| serde_json::from_str(&state).ok());
        Ok(state.ok_or(Error::UnknownCeremony)?)
    }

    fn sign_in(&self, name: &str, reply: Value) -> Reply {
        let id = token();
        let insert = "INSERT INTO sessions VALUES (?, ?, unixepoch() + 12 * 3600)";
        self.db().execute(insert, (&id, name))?;
        // Add `Secure` on https.
        let cookie = format!("session={id}; Path=/; HttpOnly; SameSite=Lax");
        Ok(([(SET_COOKIE, cookie)], Json(reply)).into_response())
    }
}

fn token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

fn parse(data: &str) -> Result<Credential, Error> {
    serde_json::from_str(data).map_err(|_| Error::DamagedCredential)
}

type Reply = Result<Response, Refusal>;

/// A status, a code and a message.
struct Refusal(u16, &'static str, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error.status(), error.code(), error.to_string())
    }
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) {
            return Self(
                403,
                "username_taken",
                "That user name or key is taken.".into(),
            );
        }
        eprintln!("{error}");
        Self(503, "store_unavailable", "Try again in a moment.".into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0).unwrap_or(StatusCode::BAD_REQUEST);
        (status, Json(json!({"error": self.1, "message": self.2}))).into_response()
    }
}
