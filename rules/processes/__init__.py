"""Rules about several GPUs and several processes."""
