#include "io/snapshot/training.h"

#include "io/snapshot/record.h"

#define MEMBER "training"
constexpr int LAYOUT = 1; /* of the arrays */

static const char *const array_names[QS_TRAIN_ARRAY_COUNT] = {
    [QS_TRAIN_PARAMETERS] = "training_parameters",
    [QS_TRAIN_MOMENTUM] = "training_momentum",
    [QS_TRAIN_VARIANCE] = "training_variance",
    [QS_TRAIN_PEAKS] = "training_peaks",
};

static const struct qs_field training_fields[] = {
    {"step", QS_FIELD_SIZE, offsetof(struct qs_training, history.step)},
    {"steps", QS_FIELD_SIZE, offsetof(struct qs_training, history.steps)},
    {"samples", QS_FIELD_SIZE, offsetof(struct qs_training, history.samples)},
    {"held_out", QS_FIELD_SIZE, offsetof(struct qs_training, history.held_out)},
    {"best", QS_FIELD_SIZE, offsetof(struct qs_training, history.best)},
    {"loss_sum", QS_FIELD_DOUBLE, offsetof(struct qs_training, loss_sum)},
    {"signal", QS_FIELD_DOUBLE, offsetof(struct qs_training, signal)},
    {"gradient_size", QS_FIELD_DOUBLE, offsetof(struct qs_training, gradient_size)},
    {},
};

static const struct qs_field point_fields[] = {
    {"step", QS_FIELD_SIZE, offsetof(struct qs_training_point, step)},
    {"loss", QS_FIELD_DOUBLE, offsetof(struct qs_training_point, loss)},
    {"held_out_loss", QS_FIELD_DOUBLE, offsetof(struct qs_training_point, held_out_loss)},
    {"cosine_error", QS_FIELD_DOUBLE, offsetof(struct qs_training_point, cosine_error)},
    {"sqnr_db", QS_FIELD_DOUBLE, offsetof(struct qs_training_point, sqnr_db)},
    {},
};

GHashTable *qs_training_store(const struct qs_training *training, json_t *session)
{
    if (!training)
        return nullptr;
    json_t *record = qs_record_to_json(training_fields, training);
    json_t *points = json_array();
    for (size_t i = 0; i < training->history.count; i++)
        json_array_append_new(points,
                              qs_record_to_json(point_fields, &training->history.points[i]));
    json_object_set_new(record, "layout", json_integer(LAYOUT));
    json_object_set_new(record, "options", qs_train_options_json(&training->options));
    json_object_set_new(record, "points", points);
    json_object_set_new(session, MEMBER, record);

    GHashTable *tensors = g_hash_table_new(g_str_hash, g_str_equal);
    for (int i = 0; i < QS_TRAIN_ARRAY_COUNT; i++)
        if (training->arrays[i])
            g_hash_table_insert(tensors, (char *)array_names[i], training->arrays[i]);
    return tensors;
}

int qs_training_load(const struct qs_snapshot *snapshot, struct qs_training **training,
                     struct qs_error *err)
{
    const json_t *record = json_object_get(snapshot->session, MEMBER);
    const json_t *points = json_object_get(record, "points");
    struct qs_training read = {.options = qs_train_options_default(),
                               .history.count = json_array_size(points)};
    const struct qs_training_history *history = &read.history;

    *training = nullptr;
    /* A later release's run cannot go on here, but its best state is an ordinary fit. */
    if (json_integer_value(json_object_get(record, "layout")) != LAYOUT)
        return 0;
    if (qs_train_options_update(&read.options, json_object_get(record, "options"), err) < 0)
        return qs_error_prefix(err, "the saved training");
    qs_record_from_json(training_fields, &read, record);
    if (history->count > QS_MAX_CHECKS || history->best >= MAX(history->count, 1) ||
        history->step > (history->count ? history->steps : 0))
        return qs_error_set(err, "the saved training is damaged");
    for (size_t i = 0; i < history->count; i++)
        qs_record_from_json(point_fields, &read.history.points[i], json_array_get(points, i));
    for (int i = 0; snapshot->tensors && i < QS_TRAIN_ARRAY_COUNT; i++)
        read.arrays[i] = qs_tensor_share(g_hash_table_lookup(snapshot->tensors, array_names[i]));
    *training = g_memdup2(&read, sizeof read);
    return 0;
}
