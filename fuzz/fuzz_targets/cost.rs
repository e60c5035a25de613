#![no_main]

libfuzzer_sys::fuzz_target!(|bytes| effectgate_fuzz::run(effectgate_fuzz::COST, bytes));
