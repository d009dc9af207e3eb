#include "tui/view.h"

const struct qs_view *const qs_views[] = {
    &qs_view_layers, &qs_view_input,    &qs_view_loss,     &qs_view_where,  &qs_view_why,
    &qs_view_range,  &qs_view_fit,      &qs_view_channels, &qs_view_search, &qs_view_compare,
    &qs_view_train,  &qs_view_settings, &qs_view_messages, &qs_view_help,   nullptr,
};

G_STATIC_ASSERT(G_N_ELEMENTS(qs_views) <= QS_MAX_VIEWS);
