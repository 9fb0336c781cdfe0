include bench/gpu/local.mk
