//! The part of the CUDA driver's API that the plugin calls, as of CUDA 12.0.

#![allow(non_snake_case, reason = "the driver's own names")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use mica_framework::{Error, Result};

/// A `CUresult`.
pub type Status = c_int;
/// A `CUcontext`, `CUstream`, `CUmodule` or `CUfunction`.
pub type Handle = usize;

/// A `CUipcMemHandle`, which the driver takes by value.
#[repr(C)]
pub struct IpcMemHandle(pub [u8; 64]);

/// The values of `CUpointer_attribute`.
pub mod attribute {
    use std::ffi::c_int;

    pub const CONTEXT: c_int = 1;
    pub const MEMORY_TYPE: c_int = 2;
    pub const BUFFER_ID: c_int = 7;
    pub const IS_MANAGED: c_int = 8;
    pub const DEVICE_ORDINAL: c_int = 9;
    pub const IS_LEGACY_CUDA_IPC_CAPABLE: c_int = 10;
    pub const RANGE_START_ADDR: c_int = 11;
    pub const RANGE_SIZE: c_int = 12;
}

pub const MEMORY_TYPE_DEVICE: c_uint = 2;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
pub const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

mica_framework::functions! {
    /// The driver's functions.
    Driver {
        fn cuInit(c_uint) -> Status;
        fn cuGetErrorString(Status, *mut *const c_char) -> Status;
        fn cuDeviceGetCount(*mut c_int) -> Status;
        fn cuDeviceGet(*mut c_int, c_int) -> Status;
        fn cuDeviceGetName(*mut u8, c_int, c_int) -> Status;
        fn cuDeviceGetUuid_v2(*mut [u8; 16], c_int) -> Status;
        fn cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> Status;
        fn cuCtxGetId(Handle, *mut u64) -> Status;
        fn cuCtxGetDevice(*mut c_int) -> Status;
        fn cuCtxPushCurrent_v2(Handle) -> Status;
        fn cuCtxPopCurrent_v2(*mut Handle) -> Status;
        fn cuPointerGetAttributes(c_uint, *const c_int, *const *mut c_void, usize) -> Status;
        fn cuStreamCreate(*mut Handle, c_uint) -> Status;
        fn cuStreamSynchronize(Handle) -> Status;
        fn cuMemAlloc_v2(*mut usize, usize) -> Status;
        fn cuMemFree_v2(usize) -> Status;
        fn cuMemHostAlloc(*mut usize, usize, c_uint) -> Status;
        fn cuMemFreeHost(usize) -> Status;
        fn cuMemcpyAsync(usize, usize, usize, Handle) -> Status;
        fn cuMemcpyHtoDAsync_v2(usize, *const c_void, usize, Handle) -> Status;
        fn cuIpcGetMemHandle(*mut IpcMemHandle, usize) -> Status;
        fn cuIpcOpenMemHandle_v2(*mut usize, IpcMemHandle, c_uint) -> Status;
        fn cuIpcCloseMemHandle(usize) -> Status;
        fn cuModuleLoadData(*mut Handle, *const c_char) -> Status;
        fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
        fn cuLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
            *const *const usize, *const c_void
        ) -> Status;
    }
}

impl Driver {
    /// Turns the status of the function `name` into a result.
    pub fn check(&self, name: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = c"unknown error".as_ptr();
        // SAFETY: the driver stores a static string, or null for a status that it does not know.
        let text = unsafe {
            (self.cuGetErrorString)(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text))
        };
        let text = text.unwrap_or_default().to_string_lossy();
        Err(Error::failed(format_args!(
            "CUDA's {name} failed: {text} ({status})"
        )))
    }
}

/// Calls a function of the driver, and checks its status.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}
pub(crate) use call;
