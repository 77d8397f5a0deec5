//! Plain SHA-256 on the kernel's compression function, for the hashes that are not chain steps.
//!
//! The buffering and padding are the `digest` crate's, so this type also fits `hmac`.

use sha2::digest::block_buffer::Eager;
use sha2::digest::consts::{U32, U64};
use sha2::digest::core_api::{
    BlockSizeUser, Buffer, BufferKindUser, CoreWrapper, FixedOutputCore, OutputSizeUser, UpdateCore,
};
use sha2::digest::{HashMarker, Output};

use super::{Block, INITIAL_STATE, Kernel};

pub(crate) type Sha256 = CoreWrapper<Core>;

#[derive(Clone)]
pub(crate) struct Core {
    kernel: Kernel,
    state: [u32; 8],
    blocks: u64,
}

/// The hash that has taken one block, which left it in `midstate`.
pub(crate) fn resume(midstate: [u32; 8]) -> Sha256 {
    Sha256::from_core(Core {
        state: midstate,
        blocks: 1,
        ..Core::default()
    })
}

impl Default for Core {
    fn default() -> Self {
        Self {
            kernel: Kernel::current(),
            state: INITIAL_STATE,
            blocks: 0,
        }
    }
}

impl UpdateCore for Core {
    fn update_blocks(&mut self, blocks: &[Block]) {
        self.blocks += blocks.len() as u64;
        self.kernel.compress(&mut self.state, blocks);
    }
}

impl FixedOutputCore for Core {
    fn finalize_fixed_core(&mut self, buffer: &mut Buffer<Self>, out: &mut Output<Self>) {
        let bits = 8 * (64 * self.blocks + buffer.get_pos() as u64);
        buffer.len64_padding_be(bits, |block| {
            self.update_blocks(core::slice::from_ref(block))
        });
        for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip(self.state) {
            *bytes = word.to_be_bytes();
        }
    }
}

impl HashMarker for Core {}

impl BlockSizeUser for Core {
    type BlockSize = U64;
}

impl BufferKindUser for Core {
    type BufferKind = Eager;
}

impl OutputSizeUser for Core {
    type OutputSize = U32;
}
