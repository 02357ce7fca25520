//! `TROUPE_TEST_DEVICE` moves these tests to a GPU; the fused path always runs on the CPU.

mod distributions;
mod features_reference;
mod harness;
mod network;
mod reference;
mod stepwise;
