//! The interfaces that components implement.
