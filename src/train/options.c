/* The options of a training run. */
#include "base/suggest.h"
#include "quantscope/train.h"

static const char *optimizer_name(size_t index)
{
    return (const char *[]){"adam", "sgd", nullptr}[index];
}

static const char *schedule_name(size_t index)
{
    return (const char *[]){"cosine", "linear", "constant", nullptr}[index];
}

static const char *loss_name(size_t index)
{
    return (const char *[]){"match", "labels", nullptr}[index];
}

static const char *ranges_name(size_t index)
{
    return (const char *[]){"learned", "moving", "window", "fixed", nullptr}[index];
}

static const char *scales_name(size_t index)
{
    return (const char *[]){"learned", "absmax", "fixed", nullptr}[index];
}

const struct qs_setting_info qs_train_option_table[QS_TRAIN_OPTION_COUNT] = {
    [QS_TRAIN_EPOCHS] = {"epochs", "Passes over the samples; 0 for 40, or fewer if they are costly",
                         QS_KIND_REAL, .highest = 1e5},
    [QS_TRAIN_STEPS] = {"steps", "Updates in all; 0 leaves that to the epochs", QS_KIND_INTEGER,
                        .highest = 1e9},
    [QS_TRAIN_BATCH] = {"batch", "Samples in a batch", QS_KIND_INTEGER, .fallback = 32, .lowest = 1,
                        .highest = 65536},
    [QS_TRAIN_ACCUMULATE] = {"accumulate", "Batches whose gradients add up to one update",
                             QS_KIND_INTEGER, .fallback = 1, .lowest = 1, .highest = 256},
    [QS_TRAIN_RATE] = {"learning_rate", "The size of an update, relative to the model's error",
                       QS_KIND_REAL, .fallback = 0.02, .highest = 100},
    [QS_TRAIN_OPTIMIZER] = {"optimizer", "How gradients become updates", QS_KIND_CHOICE,
                            .choice = optimizer_name},
    [QS_TRAIN_SCHEDULE] = {"schedule", "How the learning rate falls", QS_KIND_CHOICE,
                           .choice = schedule_name},
    [QS_TRAIN_LOSS] = {"loss", "Distillation from the float model, or cross-entropy on the labels",
                       QS_KIND_CHOICE, .choice = loss_name},
    [QS_TRAIN_FEATURE_WEIGHT] = {"hints", "The weight of feature distillation, inside the model",
                                 QS_KIND_REAL, .fallback = 8, .highest = 1000},
    [QS_TRAIN_JITTER] = {"jitter", "In distillation, how far to bend each sample's values",
                         QS_KIND_REAL, .fallback = 0.06, .highest = 0.08},
    [QS_TRAIN_SHIFT] = {"shift", "In distillation, how far to move each picture", QS_KIND_REAL,
                        .fallback = 0.1, .highest = 0.5},
    [QS_TRAIN_RANGES] = {"ranges", "What moves the activation ranges", QS_KIND_CHOICE,
                         .choice = ranges_name},
    [QS_TRAIN_WINDOW] = {"window", "Updates that a windowed range looks back on", QS_KIND_INTEGER,
                         .fallback = 10000, .lowest = 1, .highest = 1e5},
    [QS_TRAIN_WEIGHT_SCALES] = {"weight_steps", "What moves the weights' scales", QS_KIND_CHOICE,
                                .choice = scales_name},
    [QS_TRAIN_HELD_OUT] =
        {"held_out",
         "Samples that choose the best state; 0 for those kept out of the fit, up to 512",
         QS_KIND_INTEGER, .highest = 1e9},
};

struct qs_train_options qs_train_options_default(void)
{
    struct qs_train_options options;

    for (int i = 0; i < QS_TRAIN_OPTION_COUNT; i++)
        options.value[i] = qs_train_option_table[i].fallback;
    return options;
}

static const char *option_name(size_t index)
{
    return index < QS_TRAIN_OPTION_COUNT ? qs_train_option_table[index].name : nullptr;
}

int qs_train_options_update(struct qs_train_options *options, const json_t *object,
                            struct qs_error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach ((json_t *)object, name, value) {
        int index = qs_name_find(name, option_name, "training option", err);

        if (index < 0 ||
            qs_setting_parse(&qs_train_option_table[index], value, &options->value[index], err) < 0)
            return -1;
    }
    return 0;
}

json_t *qs_train_options_json(const struct qs_train_options *options)
{
    json_t *object = json_object();

    for (size_t i = 0; i < QS_TRAIN_OPTION_COUNT; i++)
        json_object_set_new(object, option_name(i),
                            qs_setting_json(&qs_train_option_table[i], options->value[i]));
    return object;
}
