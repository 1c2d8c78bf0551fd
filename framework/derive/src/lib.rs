//! The derive behind `mica_framework::Params`.
