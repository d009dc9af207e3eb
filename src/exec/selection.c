/* A source that reads chosen samples of another. */
#include "quantscope/source.h"

#include "base/random.h"

/* One block: this, then the labels, the digests, the numbers, the samples and their shapes. */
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
    const struct selection *outer = source->read == read_selected ? source->context : nullptr;
    size_t shape_bytes = source->own_shapes ? source->input_count * sizeof(struct qs_shape) : 0;
    struct selection *selection = g_malloc(
        sizeof *selection + count * (2 * sizeof(int64_t) + 2 * sizeof(size_t) + shape_bytes));
    uint64_t *digests = (uint64_t *)(selection->labels + count);
    size_t *numbers = (size_t *)(digests + count);
    struct qs_shape *shapes = (struct qs_shape *)(numbers + 2 * count);

    *selection = (struct selection){*source, outer ? outer->whole : source, numbers + count};
    selection->source.count = count;
    selection->source.own_shapes = source->own_shapes ? shapes : nullptr;
    selection->source.labels = source->labels ? selection->labels : nullptr;
    selection->source.digests = source->digests ? digests : nullptr;
    selection->source.numbers = numbers;
    selection->source.read = read_selected;
    selection->source.context = selection;
    for (size_t i = 0; i < count; i++) {
        selection->samples[i] = outer ? outer->samples[samples[i]] : samples[i];
        selection->labels[i] = source->labels ? source->labels[samples[i]] : 0;
        digests[i] = source->digests ? source->digests[samples[i]] : 0;
        numbers[i] = source->numbers ? source->numbers[samples[i]] : samples[i];
        memcpy((char *)shapes + i * shape_bytes, qs_source_shapes(source, samples[i]), shape_bytes);
    }
    return &selection->source;
}

/* One from each even part, since the samples may be sorted by class; at random within it, since
 * the classes may take turns. */
static size_t *draw(size_t count, size_t total, uint64_t seed)
{
    size_t *samples = g_new(size_t, count);

    for (size_t i = 0; i < count; i++)
        samples[i] = qs_stratified(i, count, total, &seed);
    return samples;
}

struct qs_source *qs_source_spread(const struct qs_source *source, size_t count)
{
    count = MIN(count, source->count);
    g_autofree size_t *samples = draw(count, source->count, 0);
    return qs_source_select(source, samples, count);
}

struct qs_source *qs_source_split(const struct qs_source *source, size_t count, uint64_t seed,
                                  struct qs_source **rest)
{
    g_autofree size_t *drawn = draw(count, source->count, seed);
    g_autofree size_t *others = g_new(size_t, source->count - count);

    for (size_t i = 0, passed = 0; i < source->count; i++)
        if (passed < count && i == drawn[passed])
            passed++;
        else
            others[i - passed] = i;
    *rest = qs_source_select(source, others, source->count - count);
    return qs_source_select(source, drawn, count);
}

struct qs_source *qs_source_unseen(const struct qs_source *source, const struct qs_source *seen)
{
    g_autoptr(GHashTable) known = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autofree size_t *samples = g_new(size_t, source->count);
    size_t count = 0;

    for (size_t i = 0; i < seen->count; i++)
        g_hash_table_add(known, (void *)&seen->digests[i]);
    for (size_t i = 0; i < source->count; i++)
        if (!g_hash_table_contains(known, &source->digests[i]))
            samples[count++] = i;
    return count ? qs_source_select(source, samples, count) : nullptr;
}
