dist_pkgdata_DATA = \
	data/demo.h5 \
	data/demo-samples.h5 \
	data/demo-test.h5 \
	data/LICENSE.fashion-mnist

EXTRA_DIST += data/README.md
