#include "exec/score.h"

#include "exec/outputs.h"

/* A lane's slots, each for both sides. */
enum slot : uint8_t {
    VIEW = 0,
    UNPADDED = QS_SIDES,
    MATCHED = 2 * QS_SIDES,
};

/* Of one output. */
struct comparison {
    struct qs_lane *lane;
    const struct qs_machine *machines[QS_SIDES];
    const struct qs_tally *tally;
    size_t index;
    const struct qs_tensor *views[QS_SIDES];
    struct qs_output_sums sums;
    struct qs_sample_outcome samples[QS_MAX_BATCH]; /* of all outputs so far */
};

static const struct qs_output_kind *kind_of(const struct comparison *c, enum qs_side side)
{
    return &qs_machine_outputs(c->machines[side])[c->index];
}

static int view(struct comparison *c, bool evidence, struct qs_error *err)
{
    for (enum qs_side side = 0; side < QS_SIDES; side++) {
        int value = evidence ? kind_of(c, side)->evidence
                             : qs_machine_graph(c->machines[side])->outputs[c->index].value;

        c->views[side] = qs_lane_result(c->lane, VIEW + side, c->machines[side], value, err);
        if (!c->views[side])
            return -1;
    }
    return 0;
}

static bool have_one_shape(const struct comparison *c)
{
    return qs_shape_equal(&c->views[QS_EXACT]->shape, &c->views[QS_ROUNDED]->shape);
}

static void count_equal(struct comparison *c)
{
    const struct qs_tensor *exact = c->views[QS_EXACT];
    struct qs_padding padding = qs_lane_padding(c->lane, exact);
    size_t count = MAX(qs_tensor_count(exact), qs_tensor_count(c->views[QS_ROUNDED]));
    bool comparable = have_one_shape(c);

    for (size_t i = 0; i < count; i++) {
        if (comparable && qs_is_padding(&padding, i))
            continue;
        c->sums.count++;
        c->sums.equal +=
            comparable && qs_tensor_get(exact, i) == qs_tensor_get(c->views[QS_ROUNDED], i);
    }
}

/* A list is [samples][rows][width], or of one sample [rows][width] or [rows]. */
struct list {
    size_t groups, rows, width;
};

static struct list list_of(const struct comparison *c, enum qs_side side)
{
    const struct qs_shape *shape = &c->views[side]->shape;
    bool per_sample = shape->rank > 1;

    for (size_t i = 0; i < QS_SIDES; i++)
        per_sample = per_sample && c->views[i]->shape.dim[0] == c->lane->batch.count;
    return (struct list){per_sample ? shape->dim[0] : 1, shape->rank ? shape->dim[per_sample] : 1,
                         qs_shape_product(shape, per_sample + 1, shape->rank)};
}

/* Gives the second view the shape and the order of the first. A row that it lacks is zeros, and one
 * too many costs as much as an average one: `*surplus` gets that noise. */
static int match(struct comparison *c, double *surplus, struct qs_error *err)
{
    struct list list = list_of(c, QS_EXACT);
    struct list other = list_of(c, QS_ROUNDED);
    struct qs_tensor *exact = qs_lane_copy(c->lane, MATCHED, c->views[QS_EXACT], false, err);
    struct qs_tensor *matched = qs_lane_tensor(c->lane, MATCHED + 1, c->views[QS_EXACT], err);
    const float *actual = c->views[QS_ROUNDED]->data;
    struct qs_error_sums all = {};
    size_t length = list.rows * list.width;

    if (!exact || !matched)
        return -1;
    qs_compare(actual, actual, qs_tensor_count(c->views[QS_ROUNDED]), &all, 1);
    if (list.width != other.width)
        other.rows = 0;
    else if (other.rows > list.rows)
        *surplus = all.signal * (double)(other.rows - list.rows) / (double)other.rows;
    for (size_t i = 0; length && i < list.groups; i++)
        qs_match_rows((float *)exact->data + i * length, list.rows,
                      actual + i * other.rows * list.width, other.rows, list.width,
                      (float *)matched->data + i * length);
    c->views[QS_EXACT] = exact;
    c->views[QS_ROUNDED] = matched;
    return 0;
}

/* The parts lie along the last axis that is as long as they are together. */
static void compare_parts(const struct comparison *c)
{
    const struct qs_output_kind *kind = kind_of(c, QS_EXACT);
    const struct qs_shape *shape = &c->views[QS_EXACT]->shape;
    size_t ends[QS_MAX_JOINED + 1] = {};
    int axis = shape->rank - 1;

    for (size_t i = 0; i < kind->part_count; i++) {
        const struct qs_shape *part =
            &qs_machine_value(c->machines[QS_EXACT], kind->parts[i])->shape;

        ends[i + 1] = ends[i] + part->dim[kind->axis + (kind->axis < 0 ? part->rank : 0)];
    }
    while (axis > 0 && shape->dim[axis] != ends[kind->part_count])
        axis--;
    if (axis <= 0 || !qs_shape_count(shape))
        return;
    size_t inner = qs_shape_product(shape, axis + 1, shape->rank);
    size_t channels = shape->dim[axis];
    g_autofree struct qs_error_sums *sums = g_new0(struct qs_error_sums, channels);
    const float *exact = c->views[QS_EXACT]->data;
    const float *actual = c->views[QS_ROUNDED]->data;

    if (inner == 1)
        qs_compare(exact, actual, qs_shape_count(shape), sums, channels);
    for (size_t at = 0; inner > 1 && at < qs_shape_count(shape); at += inner)
        qs_compare(exact + at, actual + at, inner, &sums[at / inner % channels], 1);
    for (size_t i = 0; i < kind->part_count; i++)
        for (size_t channel = ends[i]; channel < ends[i + 1]; channel++)
            qs_error_sums_add(&c->tally->scores->rows[kind->row + 1 + i], &sums[channel]);
}

/* An output that cannot be split into samples is shared among them. */
static void compare_samples(struct comparison *c, double surplus)
{
    const struct qs_tensor *exact = c->views[QS_EXACT];
    size_t count = c->lane->batch.count;
    size_t classes = qs_class_count(exact, count);
    const int64_t *labels = c->lane->source->labels;

    if (c->index || classes > kind_of(c, QS_EXACT)->most_classes || kind_of(c, QS_EXACT)->sorted)
        classes = 0;
    for (size_t row = 0; row < count; row++) {
        size_t first = qs_tensor_count(exact) * row / count;
        const float *values[QS_SIDES] = {(const float *)exact->data + first,
                                         (const float *)c->views[QS_ROUNDED]->data + first};
        struct qs_error_sums sums = {.noise = surplus / (double)count};

        qs_compare(values[QS_EXACT], values[QS_ROUNDED],
                   qs_tensor_count(exact) * (row + 1) / count - first, &sums, 1);
        qs_error_sums_add(&c->samples[row].sums, &sums);
        qs_error_sums_add(&c->sums.errors, &sums);
        for (int side = 0; classes && side < QS_SIDES; side++)
            c->samples[row].classes[side] = (double)qs_best_class(values[side], classes) + 1;
    }
    qs_scores_add(c->tally->scores,
                  &(struct qs_output_pair){exact, c->views[QS_ROUNDED], count, classes,
                                           labels ? labels + c->lane->batch.first : nullptr,
                                           &c->sums});
}

static int compare_numbers(struct comparison *c, struct qs_error *err)
{
    double surplus = 0;

    if (kind_of(c, QS_EXACT)->sorted || !have_one_shape(c)) {
        if (match(c, &surplus, err) < 0)
            return -1;
    }
    for (size_t side = 0; side < QS_SIDES; side++)
        if (!(c->views[side] =
                  qs_lane_unpadded(c->lane, UNPADDED + side, c->views[side], nullptr, err)))
            return -1;
    compare_samples(c, surplus);
    if (kind_of(c, QS_EXACT)->part_count && kind_of(c, QS_EXACT)->evidence == QS_NONE)
        compare_parts(c);
    return 0;
}

static bool has_numbers(const struct qs_graph *graph, const struct qs_output_kind *kinds)
{
    for (size_t i = 0; i < graph->output_count; i++)
        if (graph->outputs[i].dtype == QS_FLOAT || kinds[i].evidence != QS_NONE)
            return true;
    return false;
}

/* Integers are equal or not. Their SQNR is that of what they were decided from; where nothing else
 * has one, each that differs counts as all noise. */
static int compare(struct comparison *c, struct qs_error *err)
{
    bool decided =
        kind_of(c, QS_EXACT)->evidence != QS_NONE && kind_of(c, QS_ROUNDED)->evidence != QS_NONE;

    if (view(c, false, err) < 0)
        return -1;
    if (decided || c->views[QS_EXACT]->dtype != QS_FLOAT)
        count_equal(c);
    if (decided && view(c, true, err) < 0)
        return -1;
    if (c->views[QS_EXACT]->dtype == QS_FLOAT)
        return compare_numbers(c, err);
    if (decided || !has_numbers(qs_machine_graph(c->machines[QS_EXACT]),
                                qs_machine_outputs(c->machines[QS_EXACT])))
        c->sums.errors = (struct qs_error_sums){c->sums.count, c->sums.equal - c->sums.count,
                                                c->sums.count - c->sums.equal};
    qs_error_sums_add(&c->samples[0].sums, &c->sums.errors);
    qs_scores_add(c->tally->scores, &(struct qs_output_pair){.sums = &c->sums});
    return 0;
}

int qs_lane_score(struct qs_lane *lane, const struct qs_machine *exact,
                  const struct qs_machine *actual, const struct qs_tally *tally,
                  struct qs_error *err)
{
    struct comparison c = {lane, {exact, actual}, .tally = tally};

    for (; c.index < qs_machine_graph(exact)->output_count; c.index++) {
        c.sums = (struct qs_output_sums){};
        if (compare(&c, err) < 0)
            return -1;
        qs_error_sums_add(&tally->scores->rows[kind_of(&c, QS_EXACT)->row], &c.sums.errors);
        if (tally->outputs) {
            qs_error_sums_add(&tally->outputs[c.index].errors, &c.sums.errors);
            tally->outputs[c.index].count += c.sums.count;
            tally->outputs[c.index].equal += c.sums.equal;
        }
    }
    for (size_t row = 0; row < lane->batch.count; row++)
        qs_scores_add_sample(tally->scores, &c.samples[row].sums);
    if (tally->samples)
        memcpy(tally->samples + lane->batch.first, c.samples,
               lane->batch.count * sizeof *c.samples);
    return 0;
}

static int score_batch(struct qs_lane *lane, struct qs_error *err)
{
    for (enum qs_side side = 0; side < QS_SIDES; side++)
        if (qs_lane_finish(lane, side, nullptr, err) < 0)
            return -1;
    return qs_lane_score(lane, lane->machines[QS_EXACT], lane->machines[QS_ROUNDED],
                         &(struct qs_tally){lane->sums, .samples = lane->context}, err);
}

int qs_score_models(const struct qs_graph *exact, const struct qs_graph *actual,
                    const struct qs_batching *batching, const struct qs_source *source,
                    const char *stage, const struct qs_job *job, const struct qs_tally *tally,
                    struct qs_error *err)
{
    g_autoptr(qs_runner) runner = qs_runner_new(exact, actual, batching, job);
    struct qs_reduction each = {QS_SUM_DOUBLES, tally->samples,
                                .count = source->count * (sizeof *tally->samples / sizeof(double))};

    return qs_runner_run(runner,
                         &(struct qs_run){source, score_batch, .context = tally->samples,
                                          tally->scores, sizeof *tally->scores, &each,
                                          tally->samples != nullptr, stage},
                         err);
}
