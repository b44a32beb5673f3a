//! Memory that both halves use in turn, so that a state access takes one JNI call and no JNI function.
#![allow(unsafe_code)]

use jni::Env;
use jni::objects::JByteBuffer;
use jni::refs::Global;

use crate::boundary::Thrown;

/// A direct `ByteBuffer`.
pub(crate) struct Mailbox {
    address: *mut u8,
    capacity: usize,
    _buffer: Global<JByteBuffer<'static>>,
}

// SAFETY: the memory of a direct buffer belongs to no thread.
unsafe impl Send for Mailbox {}

impl Mailbox {
    pub(crate) fn new(env: &Env<'_>, buffer: &JByteBuffer<'_>) -> Thrown<Self> {
        let (address, capacity) = (env.get_direct_buffer_address(buffer)?, env.get_direct_buffer_capacity(buffer)?);
        Ok(Self { address, capacity, _buffer: env.new_global_ref(buffer)? })
    }

    #[inline(always)]
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the global reference keeps the buffer's memory allocated, and it never moves. Its one other user is
        // the `Channel` that owns it, whose thread is inside the native call for as long as this borrow lasts.
        unsafe { std::slice::from_raw_parts_mut(self.address, self.capacity) }
    }
}
