/* A source that reads chosen samples of another. */
#include "quantscope/source.h"

/* One block: this, then the labels, the numbers, the samples and their shapes. */
struct selection {
    struct qs_source source;
    const struct qs_source *whole;
    size_t *samples;
    int64_t labels[];
};

static int read_selected(const struct qs_source *source, size_t first, size_t count,
                         struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct selection *selection = source->context;
    const size_t *samples = selection->samples + first;
    g_autofree struct qs_tensor *rest = g_new(struct qs_tensor, source->input_count);
    g_autofree struct qs_tensor **targets = g_new(struct qs_tensor *, source->input_count);

    for (size_t row = 0, run; row < count; row += run) {
        for (run = 1; row + run < count && samples[row + run] == samples[row] + run;)
            run++;
        for (size_t i = 0; i < source->input_count; i++) {
            rest[i] = *inputs[i];
            rest[i].shape.dim[0] -= row;
            rest[i].data =
                (char *)rest[i].data + qs_tensor_bytes(inputs[i]) - qs_tensor_bytes(&rest[i]);
            targets[i] = &rest[i];
        }
        if (selection->whole->read(selection->whole, samples[row], run, targets, err) < 0)
            return -1;
    }
    return 0;
}

struct qs_source *qs_source_select(const struct qs_source *source, const size_t *samples,
                                   size_t count)
{
    size_t shape_bytes = source->own_shapes ? source->input_count * sizeof(struct qs_shape) : 0;
    struct selection *selection =
        g_malloc(sizeof *selection + count * (sizeof(int64_t) + 2 * sizeof(size_t) + shape_bytes));
    size_t *numbers = (size_t *)(selection->labels + count);
    struct qs_shape *shapes = (struct qs_shape *)(numbers + 2 * count);

    *selection = (struct selection){*source, source, numbers + count};
    selection->source.count = count;
    selection->source.own_shapes = source->own_shapes ? shapes : nullptr;
    selection->source.labels = source->labels ? selection->labels : nullptr;
    selection->source.numbers = numbers;
    selection->source.read = read_selected;
    selection->source.context = selection;
    for (size_t i = 0; i < count; i++) {
        selection->samples[i] = samples[i];
        selection->labels[i] = source->labels ? source->labels[samples[i]] : 0;
        numbers[i] = source->numbers ? source->numbers[samples[i]] : samples[i];
        memcpy((char *)shapes + i * shape_bytes, qs_source_shapes(source, samples[i]), shape_bytes);
    }
    return &selection->source;
}

struct qs_source *qs_source_spread(const struct qs_source *source, size_t count)
{
    count = MIN(count, source->count);
    g_autofree size_t *samples = g_new(size_t, count);
    for (size_t i = 0; i < count; i++)
        samples[i] = i * source->count / count;
    return qs_source_select(source, samples, count);
}
