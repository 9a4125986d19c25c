include $(wildcard tools/bench/*/part.mk)
