libquantscope_a_SOURCES += src/cluster/cluster.c src/cluster/cluster.h src/cluster/collectives.h

dist_check_SCRIPTS += tests/cluster/test_ranks.sh
