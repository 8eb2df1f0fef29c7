//! Statistics and traces.
