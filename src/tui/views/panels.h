/* Parts that several views show. Each panel describes the selected layer, in a box of its own. */
#pragma once

#include "tui/draw/chart.h"
#include "tui/screen.h"

#define QS_LEFT_PANEL(width) ((width) * 9 / 16)

/* A box titled "WHAT of LAYER". */
struct qs_box qs_layer_box(const struct qs_screen *screen, struct qs_rect area, const char *what,
                           size_t row);
/* The row that the frame's histograms describe. It trails the selection by one frame. */
size_t qs_described_row(const struct qs_screen *screen);
/* Says so and gives true if the model has no layers. */
bool qs_draw_if_no_layers(const struct qs_screen *screen, struct qs_rect area);
/* The result of the view's analysis. If there is none yet, says how to get it in `area`. */
const json_t *qs_result_or_advice(const struct qs_screen *screen, struct qs_rect area);
/* Notes on the box's edge that the view's analysis was made for another plan. */
void qs_note_if_stale(const struct qs_screen *screen, struct qs_box *box);

/* The first two cells of a table of layers: mark and number, then name. */
void qs_table_layer(struct qs_table *table, const struct qs_screen *screen, size_t row);
void qs_table_db(struct qs_table *table, double decibels);
struct qs_column qs_number_column(const struct qs_frame *frame);
struct qs_column qs_name_column(const struct qs_frame *frame);
/* The order of the Layers view, for `rank`. */
double qs_rank_as_sorted(const struct qs_screen *screen, size_t row);

struct qs_shown_accuracy {
    double cosine_error, sqnr_db, worst_channel_db; /* NaN if unknown */
    bool current;                                   /* it holds for the present plan */
};

/* The newest that is known of a layer's output: from the running fit, a measurement or a fit. */
struct qs_shown_accuracy qs_row_accuracy(const struct qs_frame *frame, size_t row);

/* The input's axis, over all its values or zoomed in towards 0. */
struct qs_bars qs_input_bars(const struct qs_screen *screen, struct qs_rect area, int zoom);
/* Draws the histogram with its threshold. Unless it gives false, more marks can be added. */
bool qs_draw_input(const struct qs_screen *screen, struct qs_box *box, int zoom);
void qs_draw_weights(const struct qs_screen *screen, struct qs_rect area);
/* Input and weights, side by side. */
void qs_draw_histograms(const struct qs_screen *screen, struct qs_rect area);
/* What the input's grid costs, split by cause. */
void qs_draw_error_split(const struct qs_screen *screen, struct qs_rect area);

void qs_draw_curve(struct qs_screen *screen, struct qs_rect area);
void qs_draw_soft_rounding(const struct qs_screen *screen, struct qs_rect area);
/* For the `bindings`, `settle` and `pick` of a view with those two. */
void qs_step_trace(struct qs_screen *screen, int direction);
void qs_toggle_replay(struct qs_screen *screen, int direction);
void qs_advance_replay(struct qs_screen *screen);
void qs_pick_point(struct qs_screen *screen, double share);

/* clang-format off */
#define QS_TRACE_BINDINGS \
    {{QS_KEY_RIGHT, 'l'}, {QS_KEY_LEFT, 'h'}, "step", "Step through the fit", qs_step_trace}, \
    {{'p'}, {}, "replay", "Play the fit again slowly", qs_toggle_replay}
/* clang-format on */
