"""The process-wide switches: TF32, benchmarking, determinism and JIT profiling, and who sets them."""
