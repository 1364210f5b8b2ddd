//! Reads any text as a turn, and its lines as a stream of events.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| toolfan::invariants::read_turn(text));
