EXTRA_DIST += \
	scripts/bench scripts/compare scripts/fetch-models scripts/lint scripts/python scripts/run scripts/test \
	scripts/benchmarks scripts/checks scripts/common scripts/demo scripts/fuzzing scripts/lib scripts/models \
	scripts/oracle scripts/peers scripts/requirements \
	scripts/check-install scripts/fuzz scripts/get-gcc pyproject.toml tests/oracle
