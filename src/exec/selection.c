/* A source that reads chosen samples of another. */
#include "exec/pass.h"

/* One block: this, then the labels, the numbers and the samples. */
struct selection {
    struct qs_source source;
    const struct qs_source *whole;
    size_t input_count;
    size_t *samples;
    int64_t labels[];
};

static int read_selected(const struct qs_source *source, size_t first, size_t count,
                         struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct selection *selection = source->context;
    const size_t *samples = selection->samples + first;
    g_autofree struct qs_tensor *rest = g_new(struct qs_tensor, selection->input_count);
    g_autofree struct qs_tensor **targets = g_new(struct qs_tensor *, selection->input_count);

    for (size_t row = 0, run; row < count; row += run) {
        for (run = 1; row + run < count && samples[row + run] == samples[row] + run;)
            run++;
        for (size_t i = 0; i < selection->input_count; i++) {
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

struct qs_source *qs_source_select(const struct qs_source *source, const struct qs_graph *graph,
                                   const size_t *samples, size_t count)
{
    struct selection *selection =
        g_malloc(sizeof *selection + count * (sizeof(int64_t) + 2 * sizeof(size_t)));
    size_t *numbers = (size_t *)(selection->labels + count);

    selection->source = (struct qs_source){.count = count,
                                           .shapes = source->shapes,
                                           .labels = source->labels ? selection->labels : nullptr,
                                           .numbers = numbers,
                                           .read = read_selected,
                                           .context = selection};
    selection->whole = source;
    selection->input_count = graph->input_count;
    selection->samples = numbers + count;
    for (size_t i = 0; i < count; i++) {
        selection->samples[i] = samples[i];
        selection->labels[i] = source->labels ? source->labels[samples[i]] : 0;
        numbers[i] = source->numbers ? source->numbers[samples[i]] : samples[i];
    }
    return &selection->source;
}

struct qs_source *qs_source_spread(const struct qs_source *source, const struct qs_graph *graph,
                                   size_t count)
{
    count = MIN(count, source->count);
    g_autofree size_t *samples = g_new(size_t, count);
    for (size_t i = 0; i < count; i++)
        samples[i] = i * source->count / count;
    return qs_source_select(source, graph, samples, count);
}
