//! A browser's response, from the objects that a framework's JSON parser made of it.

use pqsk_rp_core::Error;
use pqsk_rp_core::encoding::{b64, from_b64};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyList, PyMapping, PyString, PyTuple};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Failure;

const MAX_DEPTH: usize = 32;

/// A response of either ceremony. Nothing in it has been checked.
#[pyclass(frozen)]
pub(crate) struct Answer(Value);

/// Where the client data say that the ceremony ran.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    origin: String,
    cross_origin: Option<bool>,
    top_origin: Option<String>,
}

#[pymethods]
impl Answer {
    #[new]
    fn new(response: &Bound<'_, PyAny>) -> Result<Self, Failure> {
        let malformed = |error: PyErr| Error::malformed("response", error.value(response.py()));
        Ok(Self(to_json(response, 0).map_err(malformed)?))
    }

    /// A binary member of `response`, which is empty if it is missing.
    fn member(&self, name: &str) -> Result<Vec<u8>, Failure> {
        let text = self.0["response"][name].as_str().unwrap_or_default();
        Ok(from_b64(text).ok_or_else(|| Error::malformed("response", "expected base64url"))?)
    }

    /// For the site's callbacks: the origin, whether it was in a frame, and the top origin.
    fn place(&self) -> Result<(String, bool, Option<String>), Failure> {
        let json = self.member("clientDataJSON")?;
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json);
        let place: Place =
            serde_json::from_slice(json).map_err(|error| Error::malformed("client data", error))?;
        let framed = place.cross_origin == Some(true) || place.top_origin.is_some();
        Ok((place.origin, framed, place.top_origin))
    }
}

impl Answer {
    pub(crate) fn read<Response: DeserializeOwned>(&self) -> Result<Response, Error> {
        Response::deserialize(&self.0).map_err(|error| Error::malformed("response", error))
    }
}

/// Takes python-fido2's objects too, which are mappings, and writes bytes in base64url.
pub(crate) fn to_json(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    let member = |(name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        Ok((name.extract::<String>()?, to_json(&value, depth + 1)?))
    };
    if depth > MAX_DEPTH {
        let cause = format!("it nests deeper than {MAX_DEPTH} levels");
        Err(PyValueError::new_err(cause))
    } else if let Ok(text) = object.cast::<PyString>() {
        Ok(text.to_string_lossy().into())
    } else if let Ok(members) = object.cast::<PyDict>() {
        members.iter().map(member).collect()
    } else if object.is_none() {
        Ok(Value::Null)
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Ok(b64(bytes.as_bytes()).into())
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        (object.try_iter()?.map(|item| to_json(&item?, depth + 1))).collect()
    } else if let Ok(members) = object.cast::<PyMapping>() {
        (members.items()?.iter().map(|pair| member(pair.extract()?))).collect()
    } else if let Ok(integer) = object.extract::<i64>() {
        Ok(integer.into())
    } else {
        Ok(object.extract::<f64>()?.into())
    }
}
