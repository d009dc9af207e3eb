/* What a model's inputs are for, as far as their names and shapes tell. */
#include "base/memory.h"
#include "io/data/feed.h"

/* PyTorch's key_padding_mask is not among them: its ones are the padding. */
#define PADDING_MASK                                                                               \
    "(^|[/.]|^(serving_default|encoder|decoder)_)((attention|attn|input|padding)_?)?mask"          \
    "([:._]\\d+)?$"
#define MASK "mask(?!ed)"
#define SIDE_INPUT                                                                                 \
    MASK "|state|cache|past|shape|size|scale|length|coord|label|timestep|(^|[_/])[hc]\\d*$"
#define PICTURE "image|img|pixel|frame|left|right"

static bool matches(const char *pattern, const char *name)
{
    return g_regex_match_simple(pattern, name, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static const char *input_name(const struct qs_graph *model, size_t input)
{
    return model->values[model->inputs[input].value].name;
}

bool qs_is_side_input(const char *name)
{
    return matches(SIDE_INPUT, name) && (matches(MASK, name) || !matches(PICTURE, name));
}

static bool has_colours(const struct qs_shape *shape)
{
    return shape->rank == 4 && (shape->dim[1] == 3 || shape->dim[3] == 3);
}

/* How likely the input is to be the picture or signal itself; 0 if it cannot be. */
static int merit(const struct qs_graph *model, size_t input)
{
    const struct qs_port *port = &model->inputs[input];
    const char *name = input_name(model, input);

    if (port->dtype != QS_FLOAT || (model->input_count > 1 && matches(MASK, name)))
        return 0;
    return 1 + 2 * !qs_is_side_input(name) + has_colours(&port->shape);
}

bool qs_input_is_signal(const struct qs_graph *model, size_t input)
{
    size_t best = 0;

    for (size_t i = 1; i < model->input_count; i++)
        if (merit(model, i) > merit(model, best))
            best = i;
    if (merit(model, input) == 0 || merit(model, input) < merit(model, best))
        return false;
    const struct qs_shape *shape = &model->inputs[input].shape;
    /* A second picture, as of a stereo pair, is treated as the first. */
    return input == best || has_colours(shape) ||
           (matches(PICTURE, input_name(model, input)) && shape->rank > 2 &&
            qs_shape_equal(shape, &model->inputs[best].shape));
}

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
        const char *name = input_name(model, i);

        if (feeds[i].shape.rank != 2 || !matches(PADDING_MASK, name) ||
            !has_same_tokens(feeds, model->input_count, i))
            continue;
        int found = holds_mask(&feeds[i], chosen, !matches("attention|input", name), err);
        if (found)
            return found < 0 ? -1 : (int)i + 1;
    }
    return 0;
}
