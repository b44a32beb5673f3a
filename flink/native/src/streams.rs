//! Flink's streams, as sinks and sources for the engine.
//!
//! An exception that a stream throws stays pending, and is the one that the native method ends with.

use std::cell::RefCell;
use std::io::{self, Read};

use jni::objects::{JByteArray, JObject, JValue};
use jni::{Env, jni_sig, jni_str};

use crate::boundary::Thrown;

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Stream<'a, 'l> {
    env: RefCell<&'a mut Env<'l>>,
    stream: &'a JObject<'l>,
    buffer: JByteArray<'l>,
}

impl<'a, 'l> Stream<'a, 'l> {
    /// The buffer is no larger than `bytes`.
    pub(crate) fn new(env: &'a mut Env<'l>, stream: &'a JObject<'l>, bytes: u64) -> Thrown<Self> {
        let buffer = JByteArray::new(env, bytes.clamp(1, BUFFER_BYTES as u64) as usize)?;
        Ok(Self { env: RefCell::new(env), stream, buffer })
    }

    fn arguments(&self, len: usize) -> [JValue<'_>; 3] {
        [JValue::Object(&self.buffer), JValue::Int(0), JValue::Int(len as i32)]
    }

    /// Writes to an `OutputStream`.
    pub(crate) fn write(&self, bytes: &[u8]) -> Thrown<()> {
        let env = &mut **self.env.borrow_mut();
        for part in bytes.chunks(self.buffer.len(env)?) {
            self.buffer.set_region(env, 0, zerocopy::transmute_ref!(part))?;
            env.call_method(self.stream, jni_str!("write"), jni_sig!("([BII)V"), &self.arguments(part.len()))?;
        }
        Ok(())
    }

    /// Reads an `FSDataInputStream` from `offset`.
    pub(crate) fn at(&self, offset: u64) -> Thrown<&Self> {
        let offset = [JValue::Long(offset as i64)];
        self.env.borrow_mut().call_method(self.stream, jni_str!("seek"), jni_sig!("(J)V"), &offset)?;
        Ok(self)
    }

    fn read_some(&self, bytes: &mut [u8]) -> jni::errors::Result<usize> {
        let env = &mut **self.env.borrow_mut();
        let arguments = self.arguments(bytes.len().min(self.buffer.len(env)?));
        let read = env.call_method(self.stream, jni_str!("read"), jni_sig!("([BII)I"), &arguments)?.i()?;
        let len = usize::try_from(read).unwrap_or(0).min(bytes.len());
        self.buffer.get_region(env, 0, zerocopy::transmute_mut!(&mut bytes[..len]))?;
        Ok(len)
    }
}

impl Read for &Stream<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.read_some(bytes).map_err(|error| io::Error::other(error.to_string()))
    }
}
