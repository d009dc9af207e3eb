pkginclude_HEADERS += \
	include/quantscope/command.h \
	include/quantscope/experiment.h \
	include/quantscope/worker.h
