"""A CUDA device made of CPU tensors: each storage carries the device that it would be on."""
