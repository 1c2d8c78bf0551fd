//! The accelerator for NVIDIA's GPUs.
//!
//! `module` says where an address lies, and `device` queues work on a stream. Both call the driver
//! that `sys` declares. The kernels are PTX text, which the driver compiles: `rows` has the one that
//! copies, and `reduction` writes one for each operation and element.

mod device;
mod module;
mod reduction;
mod rows;
mod sys;
#[cfg(test)]
mod tests;

mica_framework::export_accelerator!(module::Cuda, name = "cuda", priority = 50);
