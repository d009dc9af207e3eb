EXTRA_DIST += \
	scripts/bench scripts/fetch-models scripts/lint scripts/python scripts/run scripts/test \
	scripts/benchmarks scripts/checks scripts/common scripts/demo scripts/lib scripts/models \
	scripts/peers scripts/requirements \
	pyproject.toml tests/oracle
