/* What a model's inputs are for, as far as their names and shapes tell. */
#include "quantscope/graph.h"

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
