//! Typed access to the maps that a key answers with.

use sk_cbor::Value;

use crate::Error;

/// CTAP allows four levels.
const MAX_DEPTH: Option<i8> = Some(4);

pub(crate) fn encode(value: Value) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    sk_cbor::writer::write_nested(value, &mut bytes, MAX_DEPTH).map_err(|_| Error::TooLarge)?;
    Ok(bytes)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Value, Error> {
    sk_cbor::reader::read_nested(bytes, MAX_DEPTH).map_err(|_| Error::Malformed("its CBOR"))
}

pub(crate) struct Map(Vec<(Value, Value)>);

impl Map {
    pub(crate) fn new(value: Value) -> Result<Self, Error> {
        Self::from_value(value).ok_or(Error::Malformed("its map"))
    }

    /// Takes an entry out. One of another type counts as absent.
    pub(crate) fn optional<T: FromValue>(&mut self, key: impl Into<Value>) -> Option<T> {
        let key = key.into();
        let index = self.0.iter().position(|(candidate, _)| *candidate == key)?;
        T::from_value(self.0.swap_remove(index).1)
    }

    pub(crate) fn required<T: FromValue>(
        &mut self,
        key: impl Into<Value>,
        name: &'static str,
    ) -> Result<T, Error> {
        self.optional(key).ok_or(Error::Malformed(name))
    }
}

pub(crate) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty => $convert:expr,)*) => {$(
        impl FromValue for $type {
            fn from_value(value: Value) -> Option<Self> {
                $convert(value)
            }
        }
    )*};
}

from_value! {
    Value => Some,
    bool => Value::extract_bool,
    u64 => Value::extract_unsigned,
    i64 => Value::extract_integer,
    String => Value::extract_text_string,
    Vec<u8> => Value::extract_byte_string,
    [u8; 32] => |value: Value| value.extract_byte_string()?.try_into().ok(),
    Map => |value: Value| value.extract_map().map(Map),
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Option<Self> {
        value
            .extract_array()?
            .into_iter()
            .map(T::from_value)
            .collect()
    }
}
