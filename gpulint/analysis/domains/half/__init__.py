"""Where float16 and bfloat16 reach, and what does not fit them."""
