//! Turns errors and panics into Java exceptions, and converts arrays.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::errors::LogErrorAndDefault;
use jni::objects::{JByteArray, JObjectArray, JString};
use jni::strings::JNIString;
use jni::{Env, EnvUnowned, Outcome, jni_str};

/// The message of the exception to throw, unless Java code that was called has thrown one already.
pub(crate) struct Failure(String);

impl<E: std::error::Error> From<E> for Failure {
    #[cold]
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl From<Failure> for siltstone::Error {
    fn from(failure: Failure) -> Self {
        Self::Invalid(failure.0)
    }
}

pub(crate) type Thrown<T> = Result<T, Failure>;

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> Failure {
    let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Failure(format!("Siltstone panicked, which is a bug: {}", message.unwrap_or("no message")))
}

#[cold]
fn throw<T: Default>(env: &mut EnvUnowned<'_>, Failure(message): Failure) -> T {
    env.with_env(|env| {
        if !env.exception_check() {
            // It reports the exception that it has thrown as an error.
            let _ = env.throw_new(jni_str!("io/siltstone/flink/SiltstoneException"), JNIString::new(message));
        }
        Ok::<_, jni::errors::Error>(())
    })
    .resolve::<LogErrorAndDefault>();
    T::default()
}

/// Runs the body of a native method.
pub(crate) fn guarded<'l, T: Default>(env: &mut EnvUnowned<'l>, body: impl FnOnce(&mut Env<'l>) -> Thrown<T>) -> T {
    match env.with_env(body).into_outcome() {
        Outcome::Ok(value) => value,
        Outcome::Err(failure) => throw(env, failure),
        Outcome::Panic(payload) => throw(env, panicked(payload)),
    }
}

/// The same for a body that makes no JNI calls, which spares their bookkeeping.
#[inline(always)]
pub(crate) fn guarded_plain<T: Default>(env: &mut EnvUnowned<'_>, body: impl FnOnce() -> siltstone::Result<T>) -> T {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => value,
        Ok(Err(error)) => throw(env, error.into()),
        Err(payload) => throw(env, panicked(payload)),
    }
}

pub(crate) fn to_array<'l>(env: &mut Env<'l>, bytes: &[u8]) -> Thrown<JByteArray<'l>> {
    if bytes.len() > i32::MAX as usize - 8 {
        return Err(Failure(format!("a value of {} bytes is longer than a Java array can be", bytes.len())));
    }
    Ok(env.byte_array_from_slice(bytes)?)
}

pub(crate) fn to_array_or_null<'l>(env: &mut Env<'l>, bytes: Option<Vec<u8>>) -> Thrown<JByteArray<'l>> {
    bytes.map_or(Ok(JByteArray::default()), |bytes| to_array(env, &bytes))
}

pub(crate) fn from_strings(env: &mut Env<'_>, array: &JObjectArray<'_, JString<'_>>) -> Thrown<Vec<String>> {
    let read = |env: &mut Env<'_>, at| array.get_element(env, at)?.try_to_string(env);
    Ok((0..array.len(env)?).map(|at| env.with_local_frame(1, |env| read(env, at))).collect::<Result<_, _>>()?)
}

pub(crate) fn to_strings<'l>(env: &mut Env<'l>, texts: &[String]) -> Thrown<JObjectArray<'l, JString<'l>>> {
    let array = JObjectArray::<JString<'_>>::new(env, texts.len(), JString::default())?;
    for (at, text) in texts.iter().enumerate() {
        env.with_local_frame(1, |env| JString::new(env, text).and_then(|text| array.set_element(env, at, text)))?;
    }
    Ok(array)
}
