libquantscope_a_SOURCES += src/cluster/cluster.c src/cluster/cluster.h
