pkginclude_HEADERS += \
	include/quantscope/command.h \
	include/quantscope/experiment.h \
	include/quantscope/worker.h

libquantscope_a_SOURCES += \
	src/experiment/data.c \
	src/experiment/decisions.c \
	src/experiment/experiment.c \
	src/experiment/file_jobs.c \
	src/experiment/files.c \
	src/experiment/host.c \
	src/experiment/options.c \
	src/experiment/policy.c \
	src/experiment/recovery.c \
	src/experiment/results.c \
	src/experiment/score.c \
	src/experiment/session.c \
	src/experiment/state.h \
	src/experiment/update.c \
	src/experiment/values.c src/experiment/values.h \
	src/experiment/commands/analysis.c \
	src/experiment/commands/edit.c \
	src/experiment/commands/file.c \
	src/experiment/commands/handlers.h \
	src/experiment/commands/query.c \
	src/experiment/commands/run.c \
	src/experiment/commands/table.c \
	src/experiment/commands/train.c \
	src/experiment/commands/work.c \
	src/experiment/report/alarms.c \
	src/experiment/report/analysis_json.c src/experiment/report/analysis_json.h \
	src/experiment/report/columns.c src/experiment/report/columns.h \
	src/experiment/report/describe.c src/experiment/report/describe.h \
	src/experiment/report/difference.c \
	src/experiment/report/formats.c src/experiment/report/formats.h \
	src/experiment/report/html.c \
	src/experiment/report/lua_text.c src/experiment/report/lua_text.h \
	src/experiment/report/plot.c src/experiment/report/plot.h \
	src/experiment/worker/frame.c src/experiment/worker/frame.h \
	src/experiment/worker/pace.h \
	src/experiment/worker/shared.c src/experiment/worker/shared.h \
	src/experiment/worker/views.c src/experiment/worker/views.h \
	src/experiment/worker/worker.c

check_PROGRAMS += \
	tests/experiment/test_worker
