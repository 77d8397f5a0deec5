//! Takes fields off the front of a byte string.

use crate::error::ParseError;

/// Counters stay below this.
pub(crate) const COUNTER_LIMIT: u32 = 1 << 31;

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    total: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            total: bytes.len(),
        }
    }

    /// Requires the whole input to be `expected` bytes long.
    pub(crate) fn require_len(&self, expected: usize) -> Result<(), ParseError> {
        let found = self.total;
        if found == expected {
            Ok(())
        } else {
            Err(ParseError::Length { expected, found })
        }
    }

    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8], ParseError> {
        self.rest
            .split_off(..len)
            .ok_or(ParseError::Truncated { found: self.total })
    }

    pub(crate) fn borrow<const LEN: usize>(&mut self) -> Result<&'a [u8; LEN], ParseError> {
        Ok(&self.take(LEN)?.as_chunks().0[0])
    }

    pub(crate) fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN], ParseError> {
        self.borrow().copied()
    }

    pub(crate) fn byte(&mut self) -> Result<u8, ParseError> {
        self.array().map(|[byte]| byte)
    }

    /// Requires the version byte that starts a format to be `supported`.
    pub(crate) fn version(&mut self, supported: u8) -> Result<(), ParseError> {
        match self.byte()? {
            version if version == supported => Ok(()),
            version => Err(ParseError::Version(version)),
        }
    }

    pub(crate) fn flag(&mut self, field: &'static str) -> Result<bool, ParseError> {
        let flag = self.byte()?;
        ParseError::require(flag <= 1, field, "0 or 1", flag)?;
        Ok(flag == 1)
    }

    pub(crate) fn counter(&mut self) -> Result<u32, ParseError> {
        match u32::from_be_bytes(self.array()?) {
            counter @ ..COUNTER_LIMIT => Ok(counter),
            counter => Err(ParseError::Counter(counter)),
        }
    }

    /// How many bytes have been read.
    pub(crate) fn offset(&self) -> usize {
        self.total - self.rest.len()
    }

    /// Requires that nothing is left.
    pub(crate) fn finish(self) -> Result<(), ParseError> {
        self.require_len(self.offset())
    }

    pub(crate) fn rest(self) -> &'a [u8] {
        self.rest
    }
}
