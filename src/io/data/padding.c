/* Which input marks the padding of the others. */
#include "base/memory.h"
#include "io/data/feed.h"

/* PyTorch's key_padding_mask is not among them: its ones are the padding. */
#define PADDING_MASK                                                                               \
    "(^|[/.]|^(serving_default|encoder|decoder)_)((attention|attn|input|padding)_?)?mask"          \
    "([:._]\\d+)?$"

constexpr GRegexCompileFlags ANY_NAME = G_REGEX_CASELESS | G_REGEX_RAW;

static bool has_same_tokens(const struct qs_feed *feeds, size_t count, size_t mask)
{
    for (size_t i = 0; i < count; i++)
        if (i != mask && feeds[i].shape.rank >= 2 &&
            feeds[i].shape.dim[1] == feeds[mask].shape.dim[1])
            return true;
    return false;
}

/* 1 if each chosen sample is of zeros and ones, 0 if not, or -1. */
static int holds_mask(const struct qs_feed *feed, size_t chosen, bool may_be_inverted,
                      struct qs_error *err)
{
    for (size_t i = 0; i < chosen; i++) {
        g_auto(qs_sample) row = {};
        size_t ones = 0;

        if (qs_feed_row(feed, qs_chosen_sample(i, chosen, feed->total), true, &row, err) < 0)
            return -1;
        size_t count = qs_shape_count(&row.shape);
        g_autofree float *values = qs_alloc(count, sizeof *values, err);
        if (!values)
            return -1;
        qs_element_convert(row.element, row.data, QS_FLOAT, values, count);
        for (size_t at = 0; at < count; at++) {
            if (values[at] != 0 && values[at] != 1)
                return 0;
            ones += values[at] == 1;
        }
        /* Where ones mark the padding, the longest samples have none. */
        if (may_be_inverted && ones == 0)
            return 0;
    }
    return 1;
}

int qs_find_padding_mask(const struct qs_graph *model, const struct qs_feed *feeds, size_t chosen,
                         struct qs_error *err)
{
    for (size_t i = 0; i < model->input_count; i++) {
        const char *name = model->values[model->inputs[i].value].name;

        if (feeds[i].shape.rank != 2 || !g_regex_match_simple(PADDING_MASK, name, ANY_NAME, 0) ||
            !has_same_tokens(feeds, model->input_count, i))
            continue;
        int found = holds_mask(&feeds[i], chosen,
                               !g_regex_match_simple("attention|input", name, ANY_NAME, 0), err);
        if (found)
            return found < 0 ? -1 : (int)i + 1;
    }
    return 0;
}
