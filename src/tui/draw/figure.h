/* Numbers as the screen shows them. NaN, which stands for "not known", gives an empty text. */
#pragma once

#include "quantscope/experiment.h"
#include "tui/draw/canvas.h"

/* By value, so that it can be a printf argument: qs_figure(x).text */
struct qs_figure {
    char text[32];
};

/* Three significant digits. */
struct qs_figure qs_figure(double value);
/* "1.9e-03" */
struct qs_figure qs_figure_error(double value);
/* "22.1", without the unit; "exact" at QS_MAX_DB. */
struct qs_figure qs_figure_db(double decibels);
/* "+1.5" from one SQNR to another; empty if either is exact. */
struct qs_figure qs_figure_gain(double before_db, double after_db);
/* "96.5%" for 0.965, with more digits for a small share. */
struct qs_figure qs_figure_share(double share);
/* "142 kB" */
struct qs_figure qs_figure_bytes(double bytes);
/* "2.4M" */
struct qs_figure qs_figure_count(double count);
/* "8", or "fp" for float. */
struct qs_figure qs_figure_bits(int bits);

/* Plain for an SQNR that is no cause for concern. */
enum qs_style qs_style_of_db(double decibels);
enum qs_style qs_style_of_severity(enum qs_severity severity);
